import { api, keepToken } from "./api.js";
import { $, alert } from "./dom.js";
import { showGrid } from "./grid.js";
import { listenForOrders, showRun } from "./run.js";
import { listenForUploads } from "./upload.js";

const PAUSE_MS = 1000;
let timer, turn = 0;

const fragment = () => new URLSearchParams(location.hash.slice(1));

async function refresh() {
  const own = ++turn;
  clearTimeout(timer);
  if (fragment().has("token")) {
    keepToken(fragment().get("token"));
    history.replaceState(null, "", location.pathname);
  }
  try {
    const grid = await api("grid");
    const wanted = fragment().get("run") ?? grid.runs.at(-1)?.id;
    const chosen = grid.runs.find((run) => run.id === wanted)?.id;
    const story = chosen === undefined ? null : await api("run", { id: chosen });
    if (own !== turn) return;
    $("sign-in").hidden = true;
    document.querySelector("main").hidden = false;
    alert("outage", null);
    showGrid(grid, chosen);
    showRun(story);
  } catch (error) {
    if (own !== turn) return;
    $("sign-in").hidden = error.status !== 401;
    alert("outage", error.status === 401 ? null : `Not up to date: ${error.message}`);
  }
  if (!document.hidden) timer = setTimeout(refresh, PAUSE_MS);
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  keepToken(event.target.elements.token.value);
  refresh();
};
$("run-filter").oninput = $("client-filter").oninput = refresh;
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
listenForOrders(refresh);
listenForUploads((id) => {
  location.hash = id ? new URLSearchParams({ run: id }) : "";
  refresh();
});
refresh();
