"use strict";
// Elements are built with append(), which makes a text node of every string. Nothing here parses markup.

const data = JSON.parse(document.getElementById("data").textContent);
const count = (value) => Math.round(value).toLocaleString("en-US");
// Rounding must not turn "nearly all" into 100%, or "a few" into 0%.
const percent = (part, whole) => {
  if (!whole) return "–";
  const tenths = Math.round((1000 * part) / whole);
  return `${(part > 0 && part < whole ? Math.min(999, Math.max(1, tenths)) : tenths) / 10}%`;
};
const sum = (values) => values.reduce((total, value) => total + value, 0);
const colour = (name) => `var(--${name})`;

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter((child) => child || child === 0));
  return element;
}
const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...text) => html("p", { class: "note" }, text);
const card = (title, about, ...content) => html("section", { class: "card" }, html("h3", {}, title), note(about), content);
const tile = (figure, label) => html("div", { class: "card" }, html("div", { class: "figure" }, figure), html("div", { class: "note" }, label));
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : part));
const grid = (...cards) => html("div", { class: "grid" }, cards);
const legend = (entries) =>
  html("div", { class: "legend note" }, entries.map(([name, tint]) =>
    html("span", {}, html("i", { style: `background:${colour(tint)}` }), name)));

/** Rows of [name, value, remark]. Shares are of `whole`, by default the sum. */
function bars(rows, tint, { whole = sum(rows.map((row) => row[1])), counts = true, empty = "None." } = {}) {
  if (!rows.length) return html("p", {}, empty);
  const longest = Math.max(1, ...rows.map((row) => row[1]));
  return html("div", { class: "bars" }, rows.map(([name, value, remark]) => [
    html("span", {}, name),
    html("div", { class: "track" },
      html("div", { style: `width:${value && Math.max(1, (100 * value) / longest)}%;background:${colour(tint)}` })),
    html("span", { class: "number" }, counts && `${count(value)} `, html(counts ? "small" : "span", {}, percent(value, whole))),
    remark && html("span", { class: "note" }, remark),
  ]));
}

/** Cells from column `firstNumber` on are numbers. A row is its cells, or {cells, attributes}. */
function table(heads, rows, firstNumber = 1) {
  const cells = (tag, values) => values.map((value, i) => html(tag, i >= firstNumber ? { class: "number" } : {}, value));
  return html("div", { class: "scroll" }, html("table", {},
    html("thead", {}, html("tr", {}, cells("th", heads))),
    html("tbody", {}, rows.map((row) => html("tr", row.attributes ?? {}, cells("td", row.cells ?? row))))));
}

/** The smallest of 1, 2, 5, 10, 20, ... (or 0.1, 0.2, ...) that is not below `value`. */
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= value);
}

/** A frame with grid lines. `draw` gets functions from a share of the width, and from a value, to coordinates. */
function plot({ label, top, ticks, width = 400, height = 190, unit = "" }, draw) {
  const step = roundStep(Math.max(1, top / 4));
  const levels = Array.from({ length: Math.ceil(Math.max(1, top) / step) + 1 }, (_, i) => i * step);
  const x = (share) => 44 + share * (width - 54);
  const y = (value) => height - 22 - (value / levels.at(-1)) * (height - 32);
  const anchor = (share) => (share === 0 ? "start" : share > 0.95 ? "end" : "middle");
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    levels.map((level) => [
      svg("line", { x1: x(0), x2: x(1), y1: y(level), y2: y(level), stroke: colour("rule") }),
      svg("text", { x: x(0) - 6, y: y(level) + 4, "text-anchor": "end" }, count(level) + unit),
    ]),
    ticks.map(([share, text]) => svg("text", { x: x(share), y: height - 6, "text-anchor": anchor(share) }, text)),
    draw(x, y));
}

/** Stacked columns, from series of [name, values, tint]. */
function columns(series, frame, describe) {
  const totals = series[0][1].map((_, i) => sum(series.map(([, values]) => values[i])));
  return plot({ ...frame, top: Math.max(...totals) }, (x, y) => totals.map((_, i) => {
    let base = 0;
    return series.filter(([, values]) => values[i]).map(([name, values, tint]) => {
      const [bottom, top] = [y(base), y((base += values[i]))];
      const [left, right] = [x(i / totals.length), x((i + 1) / totals.length)];
      return svg("rect", { x: left + 1, y: top, width: right - left - 2, height: bottom - top, fill: colour(tint) },
        svg("title", {}, describe(name, i, values[i])));
    });
  }));
}

/** Seen from above in CARLA's axes: x to the right, y down. Lines are [points, style]; marks [title, x, y, tint]. */
function map(label, lines, marks, height) {
  const width = 560;
  const points = [...lines.flatMap(([line]) => line), ...marks.map((mark) => mark.slice(1, 3))];
  if (!points.length) return html("p", {}, "No positions could be read.");
  const range = (axis) => points.reduce(([low, high], p) => [Math.min(low, p[axis]), Math.max(high, p[axis])], [Infinity, -Infinity]);
  const [[left, right], [top, bottom]] = [range(0), range(1)];
  const scale = Math.min((width - 50) / Math.max(30, right - left), (height - 60) / Math.max(30, bottom - top));
  const at = (x, y) => [width / 2 + (x - (left + right) / 2) * scale, height / 2 - 8 + (y - (top + bottom) / 2) * scale];
  const ruler = roundStep(50 / scale);
  return svg("svg", { class: "map", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    lines.map(([line, style]) => svg("polyline", {
      points: line.map((point) => at(...point)).join(" "), fill: "none", "stroke-linejoin": "round", "stroke-linecap": "round", ...style,
    })),
    marks.map(([title, x, y, tint]) => {
      const [cx, cy] = at(x, y);
      return svg("circle", { cx, cy, r: marks.length > 200 ? 3 : 5, fill: colour(tint), "fill-opacity": 0.75 },
        svg("title", {}, `${title} at (${x.toFixed(1)}, ${y.toFixed(1)})`));
    }),
    svg("path", { d: `M12 ${height - 12}h${ruler * scale}`, stroke: colour("soft"), "stroke-width": 2 }),
    svg("text", { x: 18 + ruler * scale, y: height - 8 }, `${count(ruler)} m`));
}
