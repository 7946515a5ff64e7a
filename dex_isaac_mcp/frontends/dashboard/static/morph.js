// Makes the page's elements like freshly fetched ones, in place, so that focus, typed text and open sections stay.
// Elements are matched by their id, or else by their order. What is inside a [data-keep] belongs to a script.

const SET_IN_THE_BROWSER = new Set(["open", "aria-busy", "data-changed", "data-opened"]);

export function morphChildren(shown, fresh) {
  const byId = new Map([...shown.children].filter((child) => child.id).map((child) => [child.id, child]));
  const wantedIds = new Set([...fresh.children].map((child) => child.id));
  for (const [id, child] of byId) if (!wantedIds.has(id)) child.remove();

  let next = shown.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = wanted.id ? byId.get(wanted.id) : next?.id ? null : next;
    if (match?.nodeName !== wanted.nodeName) {
      shown.insertBefore(wanted, next);
      continue;
    }
    // Moving an element would reload its frame and take its focus, so only text in its way is dropped.
    while (next !== match && !next.id) next = removeAndGoOn(next);
    if (match === next) next = next.nextSibling;
    else shown.insertBefore(match, next);
    byId.delete(wanted.id);
    morph(match, wanted);
  }
  while (next) next = removeAndGoOn(next);
}

function removeAndGoOn(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.dataset.loadId !== fresh.dataset.loadId) {
    // What was typed for one robot is not for the next.
    for (const input of shown.querySelectorAll("[data-changed]")) delete input.dataset.changed;
  }
  const isKept = fresh.matches("[data-keep], time");
  for (const { name } of [...shown.attributes]) {
    if (!fresh.hasAttribute(name) && !SET_IN_THE_BROWSER.has(name) && !isKept) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown.nodeName === "INPUT") followServer(shown, fresh);
  if (!isKept) morphChildren(shown, fresh);
  if (shown.nodeName === "SELECT") {
    const chosen = Math.max(0, [...shown.options].findIndex((option) => option.defaultSelected));
    if (shown.selectedIndex !== chosen) shown.selectedIndex = chosen;
  }
}

/** An input shows the server's value, unless the user has changed it and the change has not been sent. */
function followServer(shown, fresh) {
  if ("changed" in shown.dataset) return;
  if (shown.value !== fresh.value) shown.value = fresh.value;
  shown.checked = fresh.checked;
}
