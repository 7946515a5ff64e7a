// Fetches each [data-live] region again and again, from the address in that attribute or else from the page's own.
import { morphChildren } from "./morph.js";

const TICK_MS = 100;
const PATIENCE_MS = 20000;
const polls = new WeakMap();
let handlers;

export function keepUpToDate(given) {
  handlers = given;
  const page = document.getElementById("page");
  polls.set(page, { address: addressOf(page), due: performance.now() + intervalOf(page) });
  setInterval(pollDueRegions, TICK_MS);
  pollDueRegions();
}

/** Fetch the page at once, as after a change. A part follows if the page gives it a new address. */
export function refresh() {
  poll(document.getElementById("page"), null);
}

const addressOf = (region) => region.dataset.live || location.pathname + location.search;
const intervalOf = (region) => Number(region.dataset.every ?? 1000);

function pollDueRegions() {
  if (document.hidden) return;
  for (const region of document.querySelectorAll("[data-live]")) {
    const last = polls.get(region);
    const isSame = last?.address === addressOf(region);
    if (!isSame || performance.now() >= last.due) poll(region, isSame ? last.version : null);
  }
}

async function poll(region, version) {
  const current = { address: addressOf(region), due: Infinity, version, request: new AbortController() };
  const isPage = region.id === "page";
  polls.get(region)?.request?.abort(); // Its answer would show the past.
  polls.set(region, current);
  const patience = isPage && setTimeout(() => current.request.abort(), PATIENCE_MS);
  try {
    const response = await fetch(current.address, {
      cache: "no-store",
      headers: version ? { "If-None-Match": version } : {},
      signal: current.request.signal,
    });
    const html = await response.text();
    if (isPage) setOffline(false);
    if (response.status !== 304 && polls.get(region) === current) {
      current.version = response.headers.get("ETag");
      const fetched = new DOMParser().parseFromString(html, "text/html");
      morphChildren(region, fetched.querySelector("main"));
      if (isPage) document.title = fetched.title;
      handlers.onChange();
    }
  } catch {
    if (isPage && polls.get(region) === current) setOffline(true);
  }
  clearTimeout(patience);
  current.due = performance.now() + intervalOf(region);
}

function setOffline(isOffline) {
  const banner = document.getElementById("offline");
  if (!banner.hidden && !isOffline) handlers.onReconnect();
  banner.hidden = !isOffline;
  document.body.classList.toggle("offline", isOffline);
}
