// The place as an address, such as #sqrt.3?in=while.1/fusion.2&color=cost.
// It holds names and no positions, so that a link survives an edit of the module.

const encoded = (name) => encodeURIComponent(name).replaceAll("%2F", "/");
const named = (name) => instructions.filter((each) => each.name === name);

function address() {
  const { isOverview, computation, path, centre, radius, selected, coloring, column } = place;
  const name = selected?.isInstruction ? selected.name : "";
  const isImplied = centre === selected && computation.size > data.limit;
  const fields = {
    view: isOverview && "layers",
    scope: selected?.isGroup && selected.key,
    change: selected?.details && selected.text,
    in: path.map((each) => each.name).join("/"),
    computation: (name ? named(name).length > 1 : !isOverview) && computation.name,
    around: !isImplied && centre?.name,
    radius: centre && radius !== data.radius && `${radius}`,
    color: coloring.name,
    memory: column !== null && instructions[data.memory.instructions[column]].name,
  };
  const pairs = Object.entries(fields).filter(([, value]) => value);
  return `#${encoded(name)}?${pairs.map(([key, value]) => `${key}=${encoded(value)}`).join("&")}`;
}

// The open groups would make a link long, so only the browser's history has them.
function remember(isStep) {
  const opened = place.opened && [...place.opened].map((each) => each.key);
  // In a notebook's frame, a bare fragment would be taken as the notebook's.
  const here = location.href.split("#")[0];
  history[isStep ? "pushState" : "replaceState"]({ opened }, "", here + address());
}

function restore() {
  if (history.state?.opened) {
    const keys = new Set(history.state.opened);
    place.opened = new Set(groups.filter((each) => keys.has(each.key)));
  }
  const fields = new URLSearchParams(`name=${location.hash.slice(1).replace("?", "&")}`);
  const found = location.hash.length > 1 ? placeIn(fields) : start();
  const isOpened = found.isOverview && !history.state && location.hash;
  go({ ...found, ...(isOpened && withOpened(found.selected)) }, { isRestoring: true });
}

function placeIn(fields) {
  const name = fields.get("name").replace(/^%/, ""), scope = fields.get("scope");
  const callers = callersNamed(fields.get("in")?.split("/") ?? []);
  const computationNamed = (wanted) => computations.find((each) => each.name === wanted);
  const stated = computationNamed(fields.get("computation"));
  const isReached = (computation) => callers.length > 0 && callsInto(callers.at(-1), computation);
  const [instruction] = named(name).sort((a, b) => (
    (b.computation === stated) - (a.computation === stated) || isReached(b.computation) - isReached(a.computation)
  ));
  const group = !instruction && groups.find((each) => each.key === (scope ?? name));
  const change = coloringNamed("diff")?.findings.find((each) => each.text === fields.get("change"));
  const computation = instruction?.computation ?? stated ?? computationNamed(name) ?? callers.at(-1)?.calls[0]?.called;
  const isLayers = fields.get("view") === "layers" && outermost && (!instruction || instruction.group);
  const column = data.memory?.instructions.findIndex((id) => instructions[id].name === fields.get("memory"));
  const isLost = (name || scope) && !(instruction || group || computationNamed(name));
  const shown = computation ?? entry;
  return {
    ...(computation || group || isLayers ? {
      isOverview: Boolean(group || isLayers),
      computation: shown,
      path: isReached(shown) ? callers : pathTo(shown),
      centre: shown.members.find((each) => each.name === fields.get("around")) ?? null,
      selected: instruction || group || change || null,
    } : start()),
    radius: Math.max(Math.floor(fields.get("radius")), 0) || data.radius,
    coloring: coloringNamed(fields.get("color")) ?? place.coloring,
    column: !data.memory || !fields.has("memory") ? null : column < 0 ? peakColumn() : column,
    problem: isLost ? `This module has nothing named ${name || scope}.` : "",
  };
}

// As far as the names lead, each into the next.
function callersNamed(names) {
  const callers = [];
  for (const name of names) {
    const next = named(name).find((each) => (
      callers.length ? callsInto(callers.at(-1), each.computation) : !each.computation.callers.length
    ));
    if (!next) break;
    callers.push(next);
  }
  return callers;
}

async function copyAddress() {
  try {
    await navigator.clipboard.writeText(location.href);
  } catch {
    prompt("The address of this place", location.href);
    return;
  }
  byId("copy").textContent = "Copied";
  setTimeout(() => { byId("copy").textContent = "Copy link"; }, 1500);
}
