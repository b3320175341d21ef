
const { result, comparison } = data;
const PAGE = 50; // drives shown at first, since each may hold several videos
const fixed = (value) => (value === null ? "–" : value.toFixed(1));
const signed = (value) => `${value > 0 ? "+" : ""}${value.toFixed(1)}`;
const share = (value) => (value === null ? "–" : percent(value, 1));
const range = (interval, show) => (interval ? `${show(interval[0])} to ${show(interval[1])}` : "–");
const scenariosOf = (route) => route.scenarios.join(", ") || "none";
const within = (interval, show) => (interval ? ` (95%: ${range(interval, show)})` : "");

function compared() {
  const rows = comparison.routes.map((route) => [
    route.source, route.town, scenariosOf(route), route.other_incidents.join(", "), route.incidents.join(", "),
    fixed(route.other_score), fixed(route.score), signed(route.score - route.other_score),
  ]);
  const about = `The driving score differs by ${signed(comparison.change)}${within(comparison.change_interval, signed)} ` +
    `on the ${count(rows.length)} routes that both have scored. ${count(comparison.unmatched)} others are left out.`;
  return [
    html("h2", {}, `Against ${comparison.other_agent}`),
    comparison.notes.map((text) => html("div", { class: "banner" }, text)),
    card(data.other, about, table(["Route", "Town", "Scenarios", "Incidents there", "Incidents here", "There", "Here", "Change"], rows, 5)),
  ];
}

function failedDrive(route) {
  const figures = route.incidents.map((incident, number) => {
    const link = data.clips[route.name]?.[number];
    return html("figure", {},
      link && html("video", { src: `./${link}`, controls: "", preload: "metadata", "aria-label": incident.kind }),
      html("figcaption", {}, html("b", {}, `${incident.kind} at ${incident.time_s.toFixed(1)} s. `), incident.message));
  });
  const failure = route.agent_failure;
  return grid(card(`${route.source}, repetition ${route.repetition}: ${fixed(route.driving_score)}`,
    `${route.name}. ${scenariosOf(route)}. ${route.status}.`,
    html("div", { class: "pictures clips" }, figures),
    failure && html("pre", { class: "scroll" }, `${failure.message}\n\n${failure.traceback}`)));
}

function failedDrives() {
  const waiting = result.routes.filter((route) => route.incidents.length).sort((a, b) => a.driving_score - b.driving_score);
  if (!waiting.length) return html("p", {}, "None.");
  const list = html("div");
  const button = html("button", { click: showMore }, "Show more");
  function showMore() {
    list.append(...waiting.splice(0, PAGE).map(failedDrive));
    button.hidden = !waiting.length;
  }
  showMore();
  return [data.no_clips && note(withCode(data.no_clips)), list, button];
}

const byScenario = Object.entries(result.by_scenario).sort(([, a], [, b]) => a.driving_score - b.driving_score);
const remarks = (route) => route.skipped_scenarios.map((each) => `${each.type} did not take place: ${each.reason}`);

build(document.querySelector("main"), {}, [
  html("h1", {}, `Evaluation of ${result.agent || "an agent"}`),
  note(`${data.root}, ${new Date(1000 * data.time).toLocaleString()}. Scored by ${result.scorer}.`),
  result.notes.map((text) => html("div", { class: "banner" }, text)),
  html("div", { class: "grid tiles" },
    tile(fixed(result.driving_score), `driving score${within(result.driving_score_interval, fixed)}`),
    tile(share(result.success_rate), `success rate${within(result.success_rate_interval, share)}`),
    tile(`${count(result.scored)} of ${count(result.planned)}`, "drives scored"),
    tile(count(result.agent_failures), "crashes or hangs of the agent"),
    tile(count(result.simulator_faults), "attempts lost to the simulator")),
  grid(
    card("Incidents", "Infractions other than low speed, and drives that ended early.", bars(Object.entries(result.infractions), "red")),
    card("Simulator faults", "None of these counts against the agent.", bars(Object.entries(result.simulator_faults_by_cause), "amber"))),
  grid(card("By scenario", "The worst first. A route with several types counts for each. Intervals are 95%.",
    table(["Scenario", "Drives", "Skipped", "Driving score", "Interval", "Success rate", "Interval"], byScenario.map(([kind, one]) => [
      kind, count(one.scored), count(one.skipped), fixed(one.driving_score), range(one.driving_score_interval, fixed),
      share(one.success_rate), range(one.success_rate_interval, share)])))),
  comparison && compared(),
  html("h2", {}, "Failed drives"),
  failedDrives(),
  html("h2", {}, "All drives"),
  card("Every planned drive", "Those without a score say why.",
    table(["Route", "Town", "Scenarios", "Status", "Repetition", "Simulator faults", "Completion", "Score"], result.routes.map((route) => [
      route.source, route.town, scenariosOf(route), [route.status, ...remarks(route)].join(". "), route.repetition,
      route.simulator_faults, fixed(route.route_completion), fixed(route.driving_score)]), 4)),
]);
