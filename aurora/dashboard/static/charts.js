import { $, brief, clock, number, quiet, show, svg } from "./dom.js";

const RIGHT = 30, TOP = 8, BOTTOM = 20;

function scale(low, high, from, to) {
  return (value) => from + ((value - low) / (high - low || 1)) * (to - from);
}

// Round values from low to high, about so many.
function ticks(low, high, count, steps = null) {
  const rough = (high - low) / count;
  if (!(rough > 0)) return [low];
  const decimal = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough)));
  const step = [...(steps ?? []), ...decimal].find((each) => each >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step || 0);
}

function axis(x, [low, high], width, height, isClock) {
  const steps = isClock ? [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400] : null;
  const day = (seconds) => new Date(1000 * seconds).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  const label = !isClock ? number : high - low > 86400 ? (at) => `${day(at)} ${clock(at).slice(0, 5)}` : clock;
  return ticks(low, high, width / 110, steps).map((at) =>
    svg("text", { x: x(at), y: height - 5, "text-anchor": "middle" }, label(at)));
}

// Each point is x and y, or x and the least, mean and greatest y.
export function lineChart(id, points, span = null) {
  if (!points.length) return show(id, quiet("Nothing yet."));
  const width = $(id).clientWidth, height = 150, left = 52, values = points.flatMap((point) => point.slice(1));
  const low = Math.min(0, ...values), high = Math.max(...values), range = span ?? [points[0][0], points.at(-1)[0]];
  const x = scale(...range, left, width - RIGHT), y = scale(low, high, height - BOTTOM, TOP);
  const path = (column, rows = points) => rows.map((point) => `${x(point[0]).toFixed(1)},${y(point.at(column)).toFixed(1)}`);
  const hasBand = points[0].length > 2, line = path(hasBand ? 2 : 1);
  const rules = ticks(low, high, 4).flatMap((at) => [
    svg("line", { class: "rule", x1: left, x2: width - RIGHT, y1: y(at), y2: y(at) }),
    svg("text", { x: left - 6, y: y(at) + 4, "text-anchor": "end" }, brief(at)),
  ]);
  show(id, svg("svg", { width: "100%", height, role: "img" }, rules, axis(x, range, width, height, span !== null),
    hasBand && svg("polygon", { class: "band", points: [...path(1), ...path(3, points.toReversed())].join(" ") }),
    svg("polyline", { class: "line", points: [line[0], ...line].join(" ") })));
}

export function timeline(id, stints, failovers, span) {
  if (!stints.length) return show(id, quiet("No leases yet."));
  const lanes = [...new Set(stints.map(([client, core]) => `${client}/${core}`))].sort();
  const places = new Map(lanes.map((lane, index) => [lane, index]));
  const pitch = Math.min(18, 360 / lanes.length), hasNames = pitch >= 12, left = hasNames ? 170 : 52;
  const width = $(id).clientWidth, height = TOP + pitch * lanes.length + BOTTOM, x = scale(...span, left, width - RIGHT);
  const bar = (kind, lane, from, length, text) => svg("rect", {
    class: kind, x: from, y: TOP + pitch * places.get(lane), width: length,
    height: Math.max(pitch * (hasNames ? 0.75 : 1), kind === "lost" ? 3 : 0),
  }, svg("title", {}, text));
  const bars = stints.map(([client, core, begin, end]) =>
    bar("stint", `${client}/${core}`, x(begin), Math.max(x(end) - x(begin), 1), `${client}, core ${core}: ${clock(begin)} to ${clock(end)}`));
  const losses = stints.filter((stint) => stint[4] === "lost").map(([client, core, , end]) =>
    bar("lost", `${client}/${core}`, x(end) - 3, 6, `${client}, core ${core}: lost at ${clock(end)}`));
  const names = (hasNames ? lanes : [`${number(lanes.length)}`, "cores"]).map((name, index) =>
    svg("text", { x: left - 6, y: TOP + (hasNames ? pitch : 14) * (index + 0.6), "text-anchor": "end" }, name.length > 26 ? `…${name.slice(-25)}` : name));
  const marks = failovers.map((at) => svg("line", { class: "failover", x1: x(at), x2: x(at), y1: 0, y2: height - BOTTOM }));
  show(id, svg("svg", { width: "100%", height, role: "img" }, names, axis(x, span, width, height, true), bars, losses, marks));
}
