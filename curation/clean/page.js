
const OUTCOMES = { clean: "accepted", findings: "crashed", damaged: "", broken: "" };
const OPEN_BAGS = 10;
const MAX_FLAGS = 200;
const milliseconds = (ns) => `${(ns / 1e6).toFixed(Math.abs(ns) < 1e8 ? 2 : 0)} ms`;
const fault = (number) => (number ? html("b", { class: "outcome" }, count(number)) : "0");
const all = data.bags.flatMap((bag) => Object.values(bag.streams));
const total = (field) => count(sum(all.map((stream) => stream[field])));
const list = (items) => html("ul", { class: "causes" }, items.map((text) => html("li", {}, withCode(text))));

function streams(bag) {
  return table(["Topic", "Kind", "Messages", "Declared", "Missing", "Duplicates", "Out of order", "Rate", "Valid"],
    Object.entries(bag.streams).map(([topic, stream]) => [
      html("span", { title: stream.type }, topic), stream.kind, count(stream.messages),
      stream.declared === null ? "–" : stream.declared === stream.messages ? count(stream.declared) : fault(stream.declared),
      fault(stream.missing), fault(stream.duplicates), fault(stream.out_of_order),
      stream.period_ns ? `${(1e9 / stream.period_ns).toFixed(1)} Hz` : "no period",
      stream.valid_share === null ? "–" : percent(stream.valid_share, 1),
    ]), 2);
}

function clocks(bag) {
  const rows = Object.entries(bag.streams).filter(([, { clock }]) => clock).map(([topic, { clock }]) => [
    topic, clock.ambiguous ? "arrival: offset cannot be told from latency" : clock.method,
    milliseconds(clock.lag_ns), milliseconds(clock.offset_ns), `${clock.skew_ppm.toFixed(1)} ppm`,
    html(clock.within_tolerance ? "span" : "b", clock.within_tolerance ? {} : { class: "outcome" }, milliseconds(clock.residual_ns)),
  ]);
  return rows.length > 0 && table(["Clock", "Found by", "Lag", "Offset", "Skew", `Residual (tolerance ${data.tolerance_ms} ms)`], rows, 2);
}

function withheld(bag) {
  const rows = Object.entries(bag.streams).flatMap(([topic, stream]) =>
    Object.entries({ ...stream.left_out, ...stream.changed }).map(([reason, fields]) =>
      [topic, fields.join(", "), reason, html("code", {}, stream.to_keep[reason] ?? "")]));
  rows.push(...Object.entries(bag.left_out).map(([what, number]) => ["The bag", `${what}: ${count(number)}`, "never written", ""]));
  return rows.length > 0 && table(["Left out of, or changed in", "What", "Why", "To keep it"], rows, 4);
}

function motion(found) {
  const sentence = (what, key) => {
    const poses = found[`${key}_checked_against`];
    const check = poses ? `agrees with the poses of ${poses}` : "is not checked against other poses";
    return found[key] && `The ${what} comes from ${found[key]}, in ${found[`${key}_unit`]}, and ${check}.`;
  };
  return [sentence("speed", "speed"), sentence("yaw rate", "yaw_rate")].filter(Boolean).join(" ");
}

function details(bag) {
  const tags = Object.entries(bag.tags);
  const seconds = (ns) => `${((ns - bag.start_ns) / 1e9).toFixed(1)} s`;
  const flags = bag.flags.slice(0, MAX_FLAGS).map((flag) => [flag.label, flag.reason, seconds(flag.start_ns), seconds(flag.end_ns)]);
  return [
    bag.name && note(`Written to bags/${bag.name}. Frames: ${count(bag.frames)}. ${motion(bag.motion)}`),
    bag.error && html("p", { class: "banner" }, bag.error),
    Object.keys(bag.streams).length > 0 && streams(bag),
    bag.findings.length > 0 && list(bag.findings),
    clocks(bag),
    tags.length > 0 && bars(tags, "amber", { whole: bag.frames }),
    flags.length > 0 && table([`Label to review (${count(bag.flags.length)})`, "Why", "From", "To"], flags, 2),
    bag.labels_unchecked > 0 && note(`${count(bag.labels_unchecked)} of ${count(bag.labels)} labels could not be checked: the signal or the map is not there.`),
    withheld(bag),
  ].filter(Boolean).map((part) => html("div", { style: "margin-top:14px" }, part));
}

/** Drawn when it is first opened, so that a page of thousands of bags stays quick. */
function section(bag, index) {
  const fill = () => element.children.length === 1 && element.append(...details(bag));
  const element = html("details", { class: "card detail", toggle: fill },
    html("summary", {}, html("span", { class: `outcome ${OUTCOMES[bag.status]}` }, bag.status), " ", html("b", {}, bag.name || bag.path)));
  if (index < OPEN_BAGS) {
    fill();
    element.open = true;
  }
  return element;
}

document.title = "Cleaned bags: routewarden report";
const unsound = data.bags.filter((bag) => bag.error);
build(document.querySelector("main"), {}, [
  html("h1", {}, "Cleaned bags"),
  html("div", { class: "grid tiles" },
    tile(count(data.bags.length), "bags"), tile(count(unsound.length), "damaged or broken"), tile(total("messages"), "messages"),
    tile(total("missing"), "missing"), tile(total("duplicates"), "duplicates"), tile(total("out_of_order"), "out of order")),
  grid(card("Privacy", "What was left out, and what was let through.", list(data.privacy))),
  data.findings.length > 0 ? grid(card("Your files and patterns", "What was given and could not be used.", list(data.findings))) : "",
  html("h2", {}, "Bags"),
  [...unsound, ...data.bags.filter((bag) => !bag.error)].map(section),
]);
