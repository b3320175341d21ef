// Draws the page of a label folder, or of a synthetic subset.

const tiles = (...each) => html("div", { class: "grid tiles" }, each);
const banner = (text) => html("p", { class: "banner" }, withCode(text));
const heading = (text) => html("h2", {}, text);
const outcome = (text, good) => html("span", { class: good ? "outcome accepted" : "outcome" }, text);
const hot = (value) => `color-mix(in srgb, var(--red) ${Math.round(80 * value)}%, var(--well))`;

function coverageSection(coverage) {
  const name = (cell) => [cell.hazard_type, cell.sky, cell.daytime].filter(Boolean).join(", ") + (cell.critical ? " (critical)" : "");
  const verdict = (cell) => outcome(cell.covered ? "covered" : cell.collectable ? "gap, in the plan" : "gap", cell.covered);
  const rows = coverage.cells.map((cell) => [cell.hazard_id, name(cell), verdict(cell), ...[cell.before, cell.after, cell.reviewed].map(count)]);
  const orders = coverage.orders.map((order) => [order.hazard ?? "any", order.sky ?? "any", order.daytime ?? "any", count(order.routes ?? 1)]);
  return [
    heading("Coverage"),
    card(`${coverage.covered_after} of ${coverage.denominator} covered`,
      `Of ${coverage.denominator_is}. The numbers are recordings; covered means ${coverage.min_recordings} or more after cleaning.`,
      table(["Id", "Hazard", "State", "Before cleaning", "After", "Reviewed"], rows, 3)),
    grid(
      card("What cleaning lost", coverage.lost.length ? `No longer covered: ${coverage.lost.join("; ")}.` : "Labels, by cause. No hazard lost its coverage.",
        bars(Object.entries(coverage.labels_lost), "amber")),
      card("Plan for the gaps", withCode("Collect it with `routewarden run DIR --config gaps.toml`."),
        orders.length ? table(["Hazard", "Sky", "Daytime", "Routes"], orders, 3) : html("p", {}, "No gap is left that a run can be asked for."))),
  ];
}

function conditionHeat(entries) {
  const distinct = (at) => [...new Set(entries.map((entry) => entry[at]))];
  const conditions = distinct(1).sort();
  const cell = (hazard, condition) => {
    const found = entries.find((entry) => entry[0] === hazard && entry[1] === condition);
    return found ? html("div", { style: `background:${hot(found[2])};padding:2px 6px`, title: `${found[3]} tasks` }, found[2].toFixed(2)) : "";
  };
  return table(["Hazard", ...conditions], distinct(0).map((hazard) => [hazard, ...conditions.map((each) => cell(hazard, each))]));
}

function heatGrid(rows, attributes) {
  const cells = rows.flatMap((row, y) => row.map((value, x) =>
    value > 0 && svg("rect", { x, y, width: 1, height: 1, fill: colour("red"), "fill-opacity": 0.7 * value }, svg("title", {}, `${value}`))));
  return svg("svg", { viewBox: `0 0 ${rows[0].length} ${rows.length}`, preserveAspectRatio: "none", ...attributes }, cells);
}

function disputeCard(dispute, heat) {
  const picture = heat.picture ? html("img", { src: heat.picture, alt: `Frame ${dispute.key_frame}` }) : html("div", { style: "aspect-ratio:2" });
  return card(`${dispute.recording}, frame ${dispute.key_frame}`, dispute.reasons.join("; "),
    html("div", { style: "position:relative" }, picture, heatGrid(heat.cells, { style: "position:absolute;inset:0;height:100%" })),
    heatGrid([heat.frames], { style: "height:14px;margin-top:6px;background:var(--well)" }),
    note(`Frames ${heat.span[0]} to ${heat.span[1]}. `, dispute.link),
    Object.entries(dispute.answers).map(([who, ids]) => note(`${who}: ${ids.join(", ") || "no hazard"}`)));
}

function agreementSection(agreement) {
  if (!agreement.pairs.length) {
    return [heading("Agreement"), note(withCode("No task has two answers yet. `routewarden label push` and `pull` get them."))];
  }
  const kappa = (pair) => (pair.kappa === null ? "undefined" : outcome(pair.kappa.toFixed(3), !pair.review));
  return [
    heading("Agreement"),
    html("div", { class: "grid", style: "grid-template-columns:1fr" },
      card("Cohen's kappa", `agreement.json says who is behind each alias. Below ${agreement.min_kappa}, a pair's differences go to review.`,
        table(["Labellers", "Tasks", "Alike", "Kappa"], agreement.pairs.map((pair) => [pair.labellers.join(" and "), count(pair.tasks), count(pair.alike), kappa(pair)]))),
      card("Normalised entropy", `The mean over tasks: 0 when all agree, 1 at a tie. A task above ${agreement.max_entropy} goes to review.`,
        conditionHeat(data.conditions))),
    heading(`To review: ${count(agreement.review.length)}`),
    data.heat.length < agreement.review.length && note(`These are the worst ${data.heat.length}. agreement.json lists them all.`),
    html("div", { class: "grid", style: "grid-template-columns:repeat(auto-fill,minmax(min(340px,100%),1fr))" },
      data.heat.map((heat, at) => disputeCard(agreement.review[at], heat))),
  ];
}

function labelFigure({ hazard, recording, frames: [first, key, last], facts, evidence, picture }) {
  return html("figure", {},
    picture ? html("img", { src: picture, alt: `${hazard}, frame ${key}`, loading: "lazy" }) : note("No picture."),
    html("figcaption", { class: "note" }, [`${recording}, frame ${key} of ${first}\u2013${last}.`, facts && `${facts}.`, evidence].join(" ")));
}

function gallerySection(entries) {
  const hazardSection = (hazard, at) => {
    const shown = entries.filter((entry) => entry.hazard === hazard);
    const total = shown[0].of;
    const number = shown.length < total ? `${count(shown.length)} of ${count(total)}` : count(total);
    return html("details", { class: "card detail", ...(at === 0 && { open: "" }) },
      html("summary", {}, `${hazard}: ${number}`), html("div", { class: "pictures" }, shown.map(labelFigure)));
  };
  return entries.length > 0 && [
    heading("The labels"),
    note("Each label's key frame, with its actor marked. The reviewed and the surest come first."),
    [...new Set(entries.map((entry) => entry.hazard))].map(hazardSection),
  ];
}

function labelsPage({ summary, coverage, agreement }) {
  return [
    html("h1", {}, "Hazard labels"),
    note(`SOTIF-oriented, by catalogue version ${summary.catalogue_version}. They show no compliance with any standard.`),
    data.standin && banner("This dataset was made by the stand-in, not by CARLA."),
    summary.undecided > 0 && banner(`Labels of a hazard that was split: ${count(summary.undecided)}. They count for nothing until a labeller chooses.`),
    tiles(
      tile(count(summary.recordings), "recordings"),
      tile(count(summary.labels), "labels"),
      tile(count((summary.by_origin.machine ?? 0) - summary.confirmed), "machine-made, unconfirmed"),
      tile(count(summary.confirmed), "machine-made, confirmed"),
      tile(count((summary.by_origin.edited ?? 0) + (summary.by_origin.labeller ?? 0)), "changed or drawn by labellers"),
      tile(`${coverage.covered_after} / ${coverage.denominator}`, `covered; ${coverage.covered_before} before cleaning`)),
    coverageSection(coverage),
    agreementSection(agreement),
    gallerySection(data.gallery),
  ];
}

function syntheticPage({ subset, previews }) {
  const rows = subset.hazards.map((row) => [row.hazard, percent(row.wanted_share, 1), count(row.labels), count(row.clips)]);
  const preview = (clip, at) => previews[at] && html("figure", {}, html("img", { src: previews[at], alt: clip.name }),
    html("figcaption", { class: "note" }, `${clip.name}: ${clip.hazard_type}; ${clip.effects.join(", ") || "no effect"}`));
  return [
    html("h1", {}, "Synthetic, risk-enriched subset"),
    banner(subset.notice),
    tiles(tile(count(subset.clips.length), "clips"), tile(percent(subset.unmet_share, 1), "of the table's weight has no label to draw on")),
    grid(card("Sampling", `By ${subset.weights}.`, table(["Hazard", "Weight", "Labels", "Clips"], rows))),
    html("div", { class: "pictures" }, subset.clips.map(preview)),
  ];
}

build(document.querySelector("main"), {}, [data.subset ? syntheticPage(data) : labelsPage(data)]);
