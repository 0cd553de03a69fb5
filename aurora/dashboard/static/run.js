// The run that has been chosen.
import { post } from "./api.js";
import { lineChart, timeline } from "./charts.js";
import { $, alert, brief, clock, duration, html, number, percent, show, state } from "./dom.js";
import { progress } from "./grid.js";
import { showResults } from "./results.js";

const WARNINGS = { cancel: "It cannot be resumed.", remove: "Its results will be gone from the grid." };
const UNFIT_SHOWN = 10;
let shown = null;

function showFigures(run) {
  const { speculated, rollbacks, cuts, leases_lost } = run.stats, unit = run.is_tasks ? "Tasks" : "Events";
  const figures = {
    State: state(run.state),
    Progress: progress(run),
    [unit]: number(run.events),
    [`${unit}/s`]: run.events_per_second ? brief(run.events_per_second) : null,
    "Time left": run.seconds_left === null ? null : duration(run.seconds_left),
    "Rollback efficiency": speculated ? percent(1 - rollbacks / speculated) : null,
    Checkpoints: run.is_tasks ? null : number(cuts),
    "Leases lost": number(leases_lost),
  };
  show("figures", Object.entries(figures).filter(([, value]) => value !== null)
    .map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
  const unfit = Object.entries(run.unfit).map(([name, why]) => `${name} ${why}`);
  const more = unfit.length > UNFIT_SHOWN ? `; and ${number(unfit.length - UNFIT_SHOWN)} more` : "";
  const remarks = {
    "Waiting for": run.state === "waiting" && run.waiting_for,
    "Held back by": run.held_back_by,
    Slow: run.note,
    "Cannot use": unfit.slice(0, UNFIT_SHOWN).join("; ") + more,
  };
  show("remarks", Object.entries(remarks).filter(([, text]) => text)
    .map(([name, text]) => html("p", {}, html("span", { class: "quiet" }, `${name} `), text)));
}

function showHistory(run, { samples, stints, lines }) {
  const times = [...samples.map(([at]) => at), ...stints.flatMap((stint) => stint.slice(2, 4))];
  const span = [Math.min(...times), Math.max(...times)];
  const rates = samples.slice(1).map(([at, , events], index) =>
    [at, Math.max(events - samples[index][2], 0) / Math.max(at - samples[index][0], 0.25)]);
  show("gvt-title", run.is_tasks ? "Tasks done" : "GVT: the simulated time that every unit has reached");
  show("rate-title", run.is_tasks ? "Tasks a second" : "Events a second");
  lineChart("gvt", samples.map(([at, gvt]) => [at, gvt]), span);
  lineChart("rate", rates, span);
  timeline("timeline", stints, lines.filter((line) => line[2] === "failover" && line[1] >= span[0]).map((line) => line[1]), span);
  show("log", lines.map(([, at, , text]) => `${clock(at)} ${text}`).join("\n"));
}

export function showRun(story) {
  if (shown?.token !== story?.token) alert("refusal", null);
  shown = story;
  $("run").hidden = !story;
  if (!story) return;
  const run = story.standing, isLive = ["waiting", "running"].includes(run.state), isPaused = run.state === "paused";
  const offered = { pause: isLive, resume: isPaused, cancel: isLive || isPaused, remove: true };
  for (const button of document.querySelectorAll("[data-verb]")) button.hidden = !offered[button.dataset.verb];
  show("run-name", run.id);
  showFigures(run);
  alert("failure", story.failure);
  showHistory(run, story.chronicle);
  showResults(story.token, run.id, run.state === "finished" || (run.is_tasks && !isLive && !isPaused));
}

export function listenForOrders(refresh) {
  for (const button of document.querySelectorAll("[data-verb]")) {
    button.onclick = async () => {
      const { verb } = button.dataset, { id } = shown.standing;
      if (verb in WARNINGS && !confirm(`${button.textContent} ${id}? ${WARNINGS[verb]}`)) return;
      await post("order", { id, verb }).then(() => alert("refusal", null), (error) => alert("refusal", error.message));
      refresh();
    };
  }
}
