
const selection = data.selection;
const sampling = selection.sampling;
const PAGE_ROWS = 20;
const span = (first, last) => `frames ${first}–${last}`;

function heading() {
  return [
    html("h1", {}, `Selection from ${selection.source.split("/").at(-1)}`),
    note(`routewarden select on ${selection.source}, with ${selection.model}`),
    selection.cold_start && html("p", { class: "banner" }, html("b", {}, "This was a cold start. "),
      withCode("Rules and uncertainty chose the samples and the clips. Give this output to the next run as `--history`, and novelty and drift count too.")),
    html("div", { class: "grid tiles" },
      tile(count(sampling.frames_kept), `samples to train on, from ${count(sampling.recordings)} recordings`),
      tile(percent(sampling.frames_kept, selection.frames_seen), `of the frames are samples, for ${percent(selection.keep, 1)} asked`),
      tile(count(data.clips), `clips to review, with ${count(selection.frames_kept)} frames`),
      tile(count(selection.recordings), `recordings, with ${count(selection.frames_seen)} frames`),
      tile(count(selection.dropped_duplicate + selection.dropped_still),
        `clips dropped: ${count(selection.dropped_duplicate)} duplicates, ${count(selection.dropped_still)} still`)),
  ];
}

function samples() {
  const kinds = Object.entries(sampling.kinds).map(([name, [kept, seen]]) => [name, count(seen), count(kept), seen ? percent(kept, seen) : ""]);
  const rounds = sampling.rounds.map((round, i) => [`Round ${i + 1}`, count(round.samples), `${round.error_m.toFixed(2)} m`]);
  return grid(
    card("Where the samples are", withCode("They are listed in `samples.json`. A frame can be of several kinds."),
      table(["Kind of frame", "Frames", "Samples", "Share"], kinds)),
    rounds.length > 0 && card("The model in the loop", "It was fitted to each round's samples. The next round picked more where it was wrong or unsure.",
      table(["", "Samples", "Error on all frames"], rounds)));
}

function summary() {
  const situation = (entry) => [entry.town, entry.sky, entry.daytime, entry.hazard.replaceAll("_", " ")].filter(Boolean).join(", ");
  return grid(
    card("Why clips were kept", "By the strongest signal at each clip's peak.", bars(data.causes, "blue")),
    card("Where to collect next", withCode("The largest weights in `steering.toml`."),
      bars(data.focus.map((entry) => [situation(entry), 1000 * entry.weight]), "violet", { whole: 1000, counts: false })));
}

function timeline(line, longest) {
  const width = (1000 * line.seconds) / longest;
  const x = (frame) => (width * frame) / line.frames;
  return html("div", {},
    html("span", { class: "note" }, `${line.name} · ${count(line.seconds)} s`),
    svg("svg", { viewBox: "0 0 1000 30", role: "img", "aria-label": `Value over time in ${line.name}` },
      svg("rect", { width, height: 30, fill: colour("well") }),
      line.clips.map(([first, last, random, reason]) =>
        svg("rect", { x: x(first), width: x(last + 1 - first), height: 30, fill: colour(random ? "amber" : "green"), "fill-opacity": 0.35 },
          svg("title", {}, `${span(first, last)}. ${reason}`))),
      svg("path", { d: line.samples.map((share) => `M${share * width} 0v7`).join(""), stroke: colour("violet") }),
      svg("polyline", {
        points: line.values.map(([share, value]) => `${share * width},${29 - 28 * value}`).join(" "),
        fill: "none", stroke: colour("blue"), "pointer-events": "none",
      })));
}

function timelines() {
  const longest = Math.max(...data.timelines.map((line) => line.seconds));
  const rows = html("div");
  const more = html("button", { click: () => extend() }, "Show more");
  function extend() {
    rows.append(...data.timelines.slice(rows.children.length, rows.children.length + PAGE_ROWS).map((line) => timeline(line, longest)));
    more.hidden = rows.children.length === data.timelines.length;
  }
  extend();
  return grid(card("Timeline", `${count(data.timelines.length)} of ${count(selection.recordings)} recordings, those with the best clips first.`,
    legend([["value, from 0 to 1", "blue"], ["sample", "violet"], ["clip kept for its value", "green"], ["clip drawn at random", "amber"]]),
    rows, html("div", { class: "controls" }, more)));
}

function best() {
  return grid(card("Clips", withCode(`The best ${count(data.best.length)} of ${count(data.clips)}, each at its peak. All are in \`selection.json\`.`),
    html("div", { class: "pictures" }, data.best.map(({ clip, picture }) =>
      html("figure", {},
        picture && html("img", { src: picture, alt: `Frame ${clip.peak_frame} of ${clip.route}` }),
        html("figcaption", {}, html("b", {}, `Value ${clip.value.toFixed(2)}. `), clip.reason,
          note(`${clip.route}, ${span(clip.first_frame, clip.last_frame)}`)))))));
}

function leftOut() {
  return data.left_out > 0 && grid(card("Left out", `${count(data.left_out)} could not be used. None of their frames was seen.`,
    table(["Route", "Reason", "Detail"], selection.left_out.map((each) => [each.route, each.reason, each.message]), 3)));
}

build(document.querySelector("main"), {}, [heading(), samples(), summary(), timelines(), best(), leftOut()]);
