// The server draws every page. The scripts keep it up to date, send its forms, and fill in its charts and 3D views.
import { drawCharts } from "./charts.js";
import { listenToForms } from "./forms.js";
import { keepUpToDate } from "./live.js";
import { checkToken } from "./token.js";
import { closeViews, openViews } from "./views.js";

function showTimes() {
  for (const element of document.querySelectorAll("time[data-seconds]")) {
    const time = new Date(1000 * element.dataset.seconds);
    const isToday = time.toDateString() === new Date().toDateString();
    const text = isToday ? time.toLocaleTimeString() : time.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    if (element.textContent !== text) element.textContent = text;
  }
}

function fillIn() {
  showTimes();
  drawCharts();
  openViews();
}

function reconnect() {
  checkToken();
  closeViews();
  openViews();
}

listenToForms();
checkToken();
fillIn();
keepUpToDate({ onChange: fillIn, onReconnect: reconnect });
addEventListener("hashchange", () => location.hash.startsWith("#token=") && reconnect());
