// The lists of runs, clients and services.
import { $, brief, duration, html, number, percent, quiet, show, state, table } from "./dom.js";

const LATE_SECONDS = 1.5;
const CONCERN = ["missing", "late", "away", "busy", "idle"];
const mib = (bytes) => `${number(Math.round(bytes / 2 ** 20))} MiB`;
const filtered = (id, items, words) => items.filter((item) => words(item).toLowerCase().includes($(id).value.toLowerCase()));

export function progress(run) {
  const share = run.state === "finished" ? 1 : run.until === null ? null : (run.time - run.start) / (run.until - run.start || 1);
  return share === null ? `time ${number(run.time)}` : [html("progress", { value: share.toFixed(3) }), percent(share)];
}

function showRuns(runs, chosen) {
  if (!runs.length) return show("runs", quiet("No runs yet. Upload a package here, or with simpkg-upload."));
  const isOver = (run) => ["finished", "failed", "cancelled"].includes(run.state);
  const listed = filtered("run-filter", runs, (run) => `${run.id} ${run.state}`).reverse().sort((a, b) => isOver(a) - isOver(b));
  show("runs", table(["Run", "State", "Progress", "Events", "Events/s", "Time left", "Cores"], listed, (run) => [
    html("a", { href: `#${new URLSearchParams({ run: run.id })}`, "aria-current": run.id === chosen }, run.id),
    state(run.state), progress(run), number(run.events), run.events_per_second ? brief(run.events_per_second) : "",
    run.seconds_left === null ? "" : duration(run.seconds_left), run.slots || "",
  ]));
}

function describeClient({ name, profile, slots, away, silent_seconds }) {
  const runs = [...new Set(slots.filter((run) => run !== null))];
  const health = silent_seconds > LATE_SECONDS ? "late" : away ? "away" : runs.length ? "busy" : "idle";
  const cores = `${slots.filter((run) => run !== null).length} of ${slots.length}`;
  return { name, health, cores, system: `${profile.system}, ${profile.python}`, doing: away ?? runs.join(", ") };
}

function showClients(grid) {
  const lost = grid.missing.filter((each) => each.kind === "client")
    .map(({ name, silent_seconds }) => ({ name, health: "missing", doing: `silent for ${duration(silent_seconds)}` }));
  const clients = [...grid.clients.map(describeClient), ...lost].sort((a, b) => (a.name < b.name ? -1 : 1));
  show("swarm", clients.length > 20 && clients.map((each) => html("i", { class: each.health, title: `${each.name}: ${each.health}` })));
  if (!clients.length) return show("clients", quiet("No clients. Start a2client, here or on any machine that has a token."));
  const listed = filtered("client-filter", clients, (each) => Object.values(each).join(" "))
    .sort((a, b) => CONCERN.indexOf(a.health) - CONCERN.indexOf(b.health));
  show("clients", table(["Client", "Health", "Cores", "Doing", "System"], listed, (each) =>
    [each.name, state(each.health), each.cores, each.doing, each.system]));
}

function showServices(grid) {
  const rows = [["Broker", grid.broker, state(grid.has_broker ? "up" : "missing"), ""]];
  rows.push(...grid.proxies.map((name, index) => ["Proxy", name, state("up"), index ? "standby" : `master, term ${grid.term}`]));
  for (const [kind, title] of [["state", "State store"], ["message", "Message store"]]) {
    const stores = grid.stores.filter((store) => store.kind === kind).map((store) => {
      const used = kind === "state" ? mib(store.used_bytes) + (store.capacity_bytes ? ` of ${mib(store.capacity_bytes)}` : "") : "";
      return [title, store.address, state(store.is_full ? "full" : "up"), [store.is_backup && "backup", used].filter(Boolean).join(", ")];
    });
    stores.push(...grid.missing.filter((each) => each.kind === kind)
      .map((each) => [title, each.name, state("missing"), `silent for ${duration(each.silent_seconds)}`]));
    rows.push(...(stores.length ? stores : [[title, "", state("missing"), "the grid needs one"]]));
  }
  show("services", table(["Service", "Name", "Health", ""], rows));
}

export function showGrid(grid, chosen) {
  const slots = grid.clients.flatMap((client) => client.slots), busy = slots.filter((run) => run !== null);
  show("totals", `${grid.broker} · ${number(grid.clients.length)} client${grid.clients.length === 1 ? "" : "s"} · ${number(busy.length)} of ${number(slots.length)} cores busy`);
  showRuns(grid.runs, chosen);
  showClients(grid);
  showServices(grid);
}
