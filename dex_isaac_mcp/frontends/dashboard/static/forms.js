// Sends forms. A form with data-query changes the page's address, and one with data-tool calls that tool.
//
// On a tool's form:
//   data-args          JSON with the arguments that have no input.
//   data-confirm       A question to ask first.
//   data-on-change     Send it whenever an input changes.
//   data-only-changed  Send only the inputs that the user has changed.
//   data-then-play     Start physics afterwards, so that the robot follows.
//   data-says          What to say when it has worked, in place of the result's own words. A space says nothing.
// An input's name is the argument's. Its value is read as JSON, unless it has data-text. With data-key it is an entry
// of a map, and with data-list an item of a list.
import { refresh } from "./live.js";
import { authorization } from "./token.js";

const ANSWER_MS = 8000;
const SLOW_MS = 400;
const entered = new Set(); // The inputs of data-on-change forms whose new values are complete, and wait to be sent.
let hideAnswer;

export function listenToForms() {
  document.addEventListener("input", ({ target }) => {
    if (target.form?.matches("[data-query]")) applyQuery(target.form);
    else target.toggleAttribute("data-changed", target.value !== target.defaultValue);
  });
  document.addEventListener("change", ({ target }) => {
    if (!target.form?.matches("[data-on-change]")) return;
    target.dataset.changed = "";
    entered.add(target);
    send(target.form);
  });
  // An edit that was taken back sends no change, and must not keep the input from showing the real value.
  document.addEventListener("focusout", ({ target }) => {
    if (!target.form?.matches("[data-on-change]:not([aria-busy])") || !target.matches("[data-changed]")) return;
    delete target.dataset.changed;
    refresh();
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.target.matches("[data-tool]")) send(event.target);
  });
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-copy]")) copy(document.getElementById(target.dataset.copy));
    if (target.matches("#answer button")) say("");
  });
}

function applyQuery(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(filled)}`);
  refresh();
}

async function copy(element) {
  await navigator.clipboard.writeText(element.textContent);
  say("Copied.");
}

async function send(form) {
  if (form.ariaBusy) return;
  const { tool, confirm: question, says } = form.dataset;
  const onlyChanged = "onlyChanged" in form.dataset;
  const isOnChange = "onChange" in form.dataset;
  const all = [...form.querySelectorAll("input[name]")];
  const inputs = all.filter((input) => !onlyChanged || (isOnChange ? entered.has(input) : input.matches("[data-changed]")));
  for (const input of inputs) entered.delete(input);
  const args = argumentsOf(form, inputs);
  const sent = new Map(inputs.map((input) => [input, input.value]));
  if (onlyChanged && !inputs.some((input) => input.dataset.key)) {
    if (!isOnChange) say("Change a value first.", "bad");
    return;
  }
  const unread = inputs.find(isMistyped);
  if (unread) {
    say(`${unread.ariaLabel ?? unread.labels[0].innerText.trim()}: “${unread.value}” is not a number. Write one such as 0.25, or a list such as [0, 1].`, "bad");
    if (isOnChange) for (const input of inputs) delete input.dataset.changed;
    refresh();
    return;
  }
  if (question && !confirm(question)) return;

  form.ariaBusy = "true";
  const waiting = setTimeout(() => say(`Waiting for ${tool}…`, "waiting"), SLOW_MS);
  let hasWorked = false;
  try {
    const loadId = form.closest("[data-load-id]")?.dataset.loadId;
    const { result, text } = await call(tool, args, loadId);
    const sim = new URLSearchParams(location.search).get("sim");
    if ("thenPlay" in form.dataset && !document.querySelector("#state .playing")) await call("sim_play", { sim });
    const warnings = tool.endsWith("_up") || tool.endsWith("_reload") ? [] : (result.warnings ?? []);
    say([says ?? text, ...warnings].join(" ").trim(), "", fileLink(result));
    hasWorked = true;
  } catch (error) {
    say(error.message, "bad");
  }
  clearTimeout(waiting);
  form.ariaBusy = null;
  // What was refused stays in a form with a button, to be put right. A slider goes back to the real value.
  if (hasWorked || isOnChange) {
    for (const [input, value] of sent) if (input.value === value && !entered.has(input)) delete input.dataset.changed;
  }
  refresh();
  if (all.some((input) => entered.has(input))) send(form);
}

function argumentsOf(form, inputs) {
  const args = JSON.parse(form.dataset.args);
  for (const input of inputs) {
    const value = "text" in input.dataset ? input.value : readValue(input.value);
    if ("key" in input.dataset) args[input.name] = { ...args[input.name], [input.dataset.key]: value };
    else if ("list" in input.dataset) (args[input.name] ??= []).push(value);
    else if (value !== "") args[input.name] = value;
  }
  return args;
}

/** An input with a placeholder may be left empty, for the tool's default. */
function isMistyped(input) {
  const value = readValue(input.value);
  return !("text" in input.dataset) && typeof value === "string" && (value !== "" || !input.placeholder);
}

/** Text that is no number and no JSON stays as it is. */
function readValue(text) {
  if (text.trim() !== "" && Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    return text.trim();
  }
}

async function call(tool, args, loadId) {
  const body = JSON.stringify({ tool, args, load_id: loadId });
  const response = await fetch("/call", { method: "POST", headers: authorization(), body }).catch(() => {
    throw new Error(`The dashboard's server did not answer. Look in Activity to see whether ${tool} was run.`);
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${tool}: ${answer.error}`);
  return answer;
}

/** The path alone, because a forwarded port may differ from the one that the server knows. */
function fileLink(result) {
  const path = result.dashboard_url && new URL(result.dashboard_url).pathname;
  return path?.startsWith("/files/") ? path : null;
}

/** Show the answer to a call. An error or a link stays until it is dismissed. */
function say(text, kind = "", link = null) {
  const answer = document.getElementById("answer");
  const line = answer.querySelector("p");
  line.textContent = text;
  if (link) line.append(" ", Object.assign(document.createElement("a"), { href: link, textContent: "Open it" }));
  answer.className = kind;
  answer.hidden = !text;
  clearTimeout(hideAnswer);
  if (!kind && !link) hideAnswer = setTimeout(() => say(""), ANSWER_MS + 40 * text.length);
}
