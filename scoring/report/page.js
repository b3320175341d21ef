
const PAGE_ROWS = 15;
const KINDS = new Map([
  ["collisions_layout", ["hit a static object", "red"]],
  ["collisions_vehicle", ["hit a vehicle", "blue"]],
  ["collisions_pedestrian", ["hit a pedestrian", "violet"]],
]);
const describeKind = (kind) => KINDS.get(kind) ?? ["other infraction", "amber"];
const mark = ([kind, x, y]) => [kind, x, y, describeKind(kind)[1]];
const kindsIn = (marks) => [...new Map(marks.map(([kind]) => describeKind(kind)))];
const moment = (seconds, timeStyle = "short") => new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle });
const shellWord = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const name = data.root.split("/").at(-1);

function heading() {
  const [overall] = data.overall;
  const which = data.standin === data.kept ? "This dataset" : `Part of this dataset (${count(data.standin)} of ${count(data.kept)} drives)`;
  return [
    html("h1", {}, name),
    note(`routewarden report on ${data.root}, ${moment(data.time)}. `, html("a", { href: `./${data.card}` }, "Dataset card")),
    data.standin > 0 && html("p", { class: "banner" }, html("b", {}, `${which} was made by the stand-in, not by CARLA. `),
      "Its pictures are drawings. Use it to test a pipeline, not to train a driver."),
    html("div", { class: "grid tiles" },
      tile(count(data.funnel.at(-1)[1]), "routes accepted"),
      tile(count(data.frames), `frames in them, ${data.seconds < 3600 ? `${(data.seconds / 60).toFixed(1)} min` : `${(data.seconds / 3600).toFixed(1)} h`}`),
      tile(percent(overall?.accepted, overall?.drives), "of attempts accepted"),
      tile(count(sum(data.hits.map((hit) => hit.times))), "collisions"),
      tile(data.journal ? count(sum(data.restarts?.by_cause.flatMap(([, counts]) => counts) ?? [])) : "–", "restarts")),
  ];
}

function causes() {
  const items = data.causes.map(([finding, advice]) => html("li", {}, html("b", {}, finding), html("span", { class: "note" }, withCode(advice))));
  return grid(card("Likely causes", withCode("From the results and the journal. Whether the files are whole is a question for `routewarden audit`."),
    items.length ? html("ul", { class: "causes" }, items) : html("p", {}, data.drives ? "Nothing stands out: no drive was lost." : "Nothing has been driven yet.")));
}

function yieldTable(head, groups) {
  return table([head, "Drives", "Accepted", "At first attempt"], groups.map((group) =>
    [group.name, count(group.drives), percent(group.accepted, group.drives), percent(group.first_accepted, group.first_drives)]));
}

function losses() {
  const stages = data.funnel.map(([stage, routes, lost], i) => {
    const fewer = i && data.funnel[i - 1][1] - routes;
    return [stage, routes, fewer ? `${count(fewer)} ${lost}` : ""];
  });
  return [
    grid(card("Funnel", "Routes, by the furthest that any attempt got.", bars(stages, "green", { whole: stages[0][1] })),
      card("Why drives were lost", "Every attempt counts, also if a retry was accepted.", bars(data.reasons, "red"))),
    grid(card("Yield by hazard", "Drives on which a scenario of this family played. Retries hide a low yield in the totals.",
      data.hazards.length ? yieldTable("Hazard", data.hazards) : html("p", {}, "No hazard is on record.")),
      card("Yield by town", "Every attempt counts, crashes too.",
        data.town_yields.length ? yieldTable("Town", data.town_yields) : html("p", {}, "Nothing has been driven yet.")),
      data.scenarios.length > 0 && card("Scenarios by type", "It played if the evidence shows that it confronted the ego.",
        table(["Type", "Driven", "Played", "Played and accepted"], data.scenarios.map(([type, ...counts]) => [type, ...counts.map((n) => count(n))]))),
      data.no_room.length > 0 && card("Scenarios without room", "They fit nowhere in the town, so no generated route has them.",
        html("div", {}, ...data.no_room.map(([town, types]) => html("p", {}, `${town}: ${types.join(", ")}`)))),
      data.not_staged.length > 0 && card("Scenarios that did not play", "Accepted routes that went without them.",
        bars(data.not_staged, "amber", { whole: data.funnel.at(-1)[1] }))),
  ];
}

function collisions() {
  const view = html("div");
  const show = (town) => view.replaceChildren(
    map(`Infractions in ${town.town}`, town.lines.map((line) => [line, { stroke: colour("grey"), "stroke-opacity": 0.45, "stroke-width": 2 }]), town.marks.map(mark), 380),
    legend([["routes", "grey"], ...kindsIn(town.marks)]),
    note(town.marks.length < town.incidents && `${count(town.marks.length)} of ${count(town.incidents)} are shown.`));
  if (data.maps.length) show(data.maps[0]);
  const towns = html("select", { "aria-label": "Town", change: (event) => show(data.maps[event.target.selectedIndex]) },
    data.maps.map((town) => html("option", {}, `${town.town} (${count(town.incidents)})`)));
  const hits = data.hits.map((hit) => [hit.other, count(hit.times), hit.median_impulse_ns === null ? "–" : `${count(hit.median_impulse_ns)} N·s`]);
  return grid(
    card("What was hit", "In all drives whose files were kept.", hits.length ? table(["Object", "Collisions", "Median impulse"], hits) : html("p", {}, "Nothing.")),
    card("Where", "Infractions over a sample of the routes. x runs right and y down.",
      data.maps.length ? [html("div", { class: "controls" }, towns), view] : html("p", {}, "No positions yet.")));
}

function contents() {
  const { speeds, commands, frames, routes, standing_share: standing } = data.motion;
  if (!data.frames) return grid(card("Nothing yet", "No route has been accepted."));
  const basis = frames < data.frames ? `From ${count(frames)} frames of ${count(routes)} route${routes === 1 ? "" : "s"}.` : "From every frame.";
  const shown = speeds.slice(0, Math.max(10, speeds.findLastIndex(Boolean) + 1)).map((bin) => (100 * bin) / (sum(speeds) || 1));
  const step = roundStep(shown.length / 6);
  const ticks = shown.flatMap((_, i) => (i % step ? [] : [[i / shown.length, i ? `${i}` : "0 m/s"]]));
  const range = (i) => (i === speeds.length - 1 ? `${i} m/s or more` : `${i} to ${i + 1} m/s`);
  return [
    grid(card("Speed", `${basis} The car stands in ${percent(standing, 1)} of them.`,
      columns([["", shown, "blue"]], { label: "Share of frames by speed", ticks, unit: "%", width: 540 }, (_, i, share) => `${range(i)}: ${share.toFixed(1)}%`)),
      card("Command", basis, bars(commands, "blue", { counts: false }))),
    grid(card("Town", "Frames.", bars(data.towns, "blue")),
      card("Weather", "Frames, by the weather at the route's start.", bars(data.weather, "blue")),
      card("Time of day", "Frames, by the sun at the route's start.", bars(data.daytime, "blue"))),
  ];
}

function clips() {
  const videos = (topic) => data.clips.filter((clip) => clip.topic === topic).map(({ kind, route, link }) =>
    html("figure", {}, html("video", { src: `./${link}`, controls: "", preload: "metadata", "aria-label": kind }),
      html("figcaption", {}, html("a", { href: `./${link}` }, kind), " ", html("span", { class: "note" }, route))));
  const section = (title, about, topic) => videos(topic).length > 0 && grid(card(title, about, html("div", { class: "pictures clips" }, videos(topic))));
  const sections = [section("Rejections", "One drive for each reason.", "rejected"), section("Scenarios", "One drive for each type.", "scenario")];
  const missing = data.no_clips || (!data.clips.length && "No drive with frames was rejected, and no scenario is on record.");
  return [...sections, missing && grid(card("No new clips", missing))];
}

function restarts() {
  if (!data.restarts) return grid(card("Restarts", data.journal ? "None." : "This folder has no journal of a run."));
  const { start, bin_s: binS, by_cause: byCause } = data.restarts;
  const series = byCause.map(([cause, counts], i) => [cause, counts, ["red", "blue", "amber", "violet", "green", "grey"][i]]);
  const when = (bin) => moment(start + bin * binS, binS < 60 ? "medium" : "short");
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => [share, when(share * series[0][1].length)]);
  return grid(card("Restarts over time", "By cause, from the first entry of the journal to the last.",
    columns(series, { label: "Restarts over time", ticks, width: 1160 }, (cause, i, times) => `${cause}: ${times} from ${when(i)}`),
    legend(series.map(([cause, counts, tint]) => [`${cause} (${count(sum(counts))})`, tint]))));
}

const outcomeLabel = (outcome) => html("span", { class: `outcome ${outcome}` }, outcome);

function driveCharts({ track, planned, speeds, pictures, incidents }) {
  const end = speeds.at(-1)?.[0] || 1;
  const step = roundStep(Math.max(1, end / 6));
  const ticks = Array.from({ length: Math.floor(end / step) + 1 }, (_, i) => [(i * step) / end, `${i * step} s`]);
  const lines = [[planned, { stroke: colour("grey"), "stroke-width": 8, "stroke-opacity": 0.35 }], [track, { stroke: colour("ink"), "stroke-width": 2 }]];
  const marks = [...track.slice(0, 1).map((start) => ["start", ...start, "green"]), ...incidents.map(mark)];
  return [
    grid(html("div", {}, map("Track", lines, marks, 250),
      legend([["start", "green"], ["driven", "ink"], ...(planned.length ? [["planned", "grey"]] : []), ...kindsIn(incidents)])),
      html("div", {}, plot({ label: "Speed over time", top: Math.max(0, ...speeds.map(([, speed]) => speed)), ticks, width: 560, height: 250 }, (x, y) =>
        svg("polyline", { points: speeds.map(([time, speed]) => [x(time / end), y(speed)]).join(" "), fill: "none", stroke: colour("blue"), "stroke-width": 2 })),
        legend([["speed, m/s", "blue"]]))),
    html("div", { class: "pictures" }, pictures.map(([time, jpeg]) =>
      html("figure", {}, html("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: `The camera at ${time} s` }), html("figcaption", { class: "note" }, `${time} s`)))),
  ];
}

function driveCard(index) {
  const [route, attempt, outcome, reason, message, , , kept] = data.listing[index];
  const command = `routewarden report ${shellWord(data.root)} --route=${shellWord(route)}`;
  return card(attempt ? `${route}, attempt ${attempt}` : route, [outcomeLabel(outcome), reason && ` ${reason}`, message && `: ${message}`],
    index < data.details.length ? driveCharts(data.details[index])
      : html("p", {}, kept ? ["To keep this page small, its track and pictures are left out. To add them: ", html("code", {}, command)] : "Its files were not kept."));
}

function browser() {
  if (!data.listing.length) return grid(card("Nothing yet", "No drive has ended."));
  const haystack = data.listing.map((row) => row.slice(0, 5).join(" ").toLowerCase());
  const [detail, list] = [html("div", { class: "detail" }), html("div")];
  let [matches, page, chosen] = [[], 0, 0];

  const choose = (index) => {
    chosen = index;
    detail.replaceChildren(driveCard(index));
    for (const row of list.querySelectorAll("tr[tabindex]")) row.ariaSelected = String(Number(row.dataset.index) === index);
  };
  const row = (index) => {
    const [route, attempt, outcome, reason, , frames, score] = data.listing[index];
    const open = () => { choose(index); detail.scrollIntoView({ block: "nearest" }); };
    return {
      cells: [route, outcomeLabel(outcome), reason, attempt ?? "–", count(frames), score === null ? "–" : String(Math.floor(score * 10) / 10)],
      attributes: { tabindex: 0, "data-index": index, "aria-selected": index === chosen, click: open, keydown: (event) => event.key === "Enter" && open() },
    };
  };
  const turn = (to) => {
    page = to;
    const shown = matches.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    list.replaceChildren(table(["Route", "Outcome", "Reason", "Attempt", "Frames", "Score"], shown.map(row), 3));
    position.textContent = shown.length ? `${count(page * PAGE_ROWS + 1)} to ${count(page * PAGE_ROWS + shown.length)} of ${count(matches.length)}` : "No match";
    back.disabled = !page;
    forward.disabled = (page + 1) * PAGE_ROWS >= matches.length;
  };
  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    matches = [...haystack.keys()].filter((i) =>
      (!outcomes.selectedIndex || data.listing[i][2] === outcomes.value) && words.every((word) => haystack[i].includes(word)));
    turn(0);
  };
  const search = html("input", { type: "search", placeholder: "Search by route, town, reason or message", "aria-label": "Search", input: filter });
  const outcomes = html("select", { "aria-label": "Outcome", change: filter },
    ["any outcome", ...new Set(data.listing.map((each) => each[2]))].map((outcome) => html("option", {}, outcome)));
  const back = html("button", { click: () => turn(page - 1) }, "Previous");
  const forward = html("button", { click: () => turn(page + 1) }, "Next");
  const position = html("span", { class: "note" });
  filter();
  choose(0);
  const limits = [
    data.details.length < data.kept && ` The first ${count(data.details.length)} come with track, speed and pictures.`,
    data.listing.length < data.drives && ` ${count(data.listing.length)} of ${count(data.drives)} are listed.`,
  ];
  return [detail, card("All drives", ["Choose one to see it above.", limits],
    html("div", { class: "controls" }, search, outcomes), list, html("div", { class: "controls" }, back, forward, position))];
}

document.title = `${name}: routewarden report`;
const title = (text) => html("h2", {}, text);
build(document.querySelector("main"), {}, [
  heading(), causes(),
  title("From planned to accepted"), losses(),
  title("Collisions"), collisions(),
  title("Clips"), clips(),
  title("What training will see"), contents(),
  title("The run"), restarts(),
  title("Drives"), browser(),
]);
