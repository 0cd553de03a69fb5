// A finished run's statistics, tables and files.
import { api, post } from "./api.js";
import { lineChart } from "./charts.js";
import { $, alert, html, number, quiet, show, table } from "./dom.js";

let current = null;

// Answers may come late, when something else has been chosen.
async function ask(name, query, use) {
  const asker = current, choice = $("table").value + $("column").value;
  const answer = await api(name, { id: asker.id, ...query }).catch((error) => error);
  if (asker !== current || choice !== $("table").value + $("column").value) return;
  if (answer instanceof Error) show("summary", quiet(answer.message));
  else use(answer);
}

const offer = (id, names) => $(id).replaceChildren(...names.map((name) => html("option", { value: name }, name)));

function plot() {
  ask("plot", { table: $("table").value, column: $("column").value }, (points) => lineChart("plot", points));
}

function preview() {
  ask("table", { table: $("table").value }, ({ count, columns, numeric, rows }) => {
    const own = numeric.filter((name) => name !== "time" && name !== "lp");
    show("count", `${number(count)} rows`);
    show("preview", table(columns, rows, (row) => row.map(number)));
    offer("column", own.length ? own : [numeric.at(-1)]);
    plot();
  });
}

function describe({ digest, summary, tables, files, file_count }) {
  const cells = (each) => [each.name, ...[each.mean, each.min, each.max, each.std, each.count].map(number)];
  show("summary",
    digest && quiet(`Digest ${digest}`),
    summary.length > 0 && table(["Statistic", "Mean", "Min", "Max", "Std", "Count"], summary, cells, Infinity),
    !tables.length && table([`${number(file_count)} files`], files, (name) => [name], Infinity));
  $("tables").hidden = !tables.length;
  offer("table", tables);
  if (tables.length) preview();
}

export function showResults(token, id, hasAny) {
  $("results").hidden = !hasAny;
  if (!hasAny || current?.token === token) return;
  current = { token, id };
  $("tables").hidden = true;
  show("summary", quiet("Fetching…"));
  ask("result", {}, describe);
}

$("table").onchange = preview;
$("column").onchange = plot;
for (const button of document.querySelectorAll("[data-kind]")) {
  button.onclick = async () => {
    button.disabled = true;
    await post("ticket", { id: current.id, kind: button.dataset.kind, table: $("table").value })
      .then((link) => html("a", { href: link, download: "" }).click(), (error) => alert("refusal", error.message));
    button.disabled = false;
  };
}
