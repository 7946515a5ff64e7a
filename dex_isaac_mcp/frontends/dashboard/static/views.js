// Connects each [data-view] frame, which holds viser's page, to the dashboard's socket for it.
import { token } from "./token.js";

const darkMode = matchMedia("(prefers-color-scheme: dark)");
// The dashboard has the controls and says what the state is, so all of viser's page but its picture is hidden.
const ONLY_THE_PICTURE = "body * { visibility: hidden !important } body canvas { visibility: visible !important }";
const STILL_MS = 15000;
let prefersStills;

/** Whether WebGL is missing or is drawn by the CPU, where a moving scene takes a whole core. */
function lacksGpu() {
  const gl = document.createElement("canvas").getContext("webgl2");
  const renderer = gl?.getParameter(gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER);
  gl?.getExtension("WEBGL_lose_context")?.loseContext();
  return !gl || /swiftshader|llvmpipe|software|basic render/i.test(renderer);
}

/** Show pictures that the server draws in place of a run's live view, until the user asks for that. */
function showStills(still) {
  const picture = still.querySelector("img");
  function next() {
    if (!still.isConnected || !prefersStills) return;
    if (document.hidden) setTimeout(next, 1000);
    else picture.src = `${still.dataset.still}&at=${Date.now()}`;
  }
  picture.onload = picture.onerror = () => setTimeout(next, STILL_MS);
  still.querySelector("button").onclick = () => {
    prefersStills = false;
    delete still.dataset.opened;
    openViews();
  };
  still.dataset.opened = "";
  next();
}

export function openViews() {
  const still = document.querySelector("[data-still]");
  if (still && (prefersStills ??= lacksGpu())) {
    if (!("opened" in still.dataset)) showStills(still);
    return;
  }
  for (const frame of document.querySelectorAll("[data-view]:not([data-opened])")) {
    if (document.hidden && "onlyWhileSeen" in frame.dataset) continue;
    const socket = new URL(frame.dataset.view, location.href.replace(/^http/, "ws"));
    socket.searchParams.set("token", token());
    const query = new URLSearchParams({ websocket: socket, ...(darkMode.matches && { darkMode: "" }) });
    frame.dataset.opened = "";
    frame.onload = () => {
      const style = Object.assign(frame.contentDocument.createElement("style"), { textContent: ONLY_THE_PICTURE });
      frame.contentDocument.head.append(style);
    };
    frame.contentWindow.location.replace(`/view?${query}`);
  }
}

export function closeViews(selector = "[data-view]") {
  for (const frame of document.querySelectorAll(selector)) {
    delete frame.dataset.opened;
    frame.contentWindow.location.replace("about:blank");
  }
}

// A run records frames for as long as its view is connected, so a hidden tab lets go of it.
document.addEventListener("visibilitychange", () => (document.hidden ? closeViews("[data-only-while-seen]") : openViews()));
darkMode.addEventListener("change", () => {
  closeViews();
  openViews();
});
