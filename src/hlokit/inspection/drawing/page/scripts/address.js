// The place as an address, such as #sqrt.3?in=while.1/fusion.2&color=cost.
// It holds names and no positions, so that a link survives an edit of the module.

const encoded = (name) => encodeURIComponent(name).replaceAll("%2F", "/");
const named = (name) => instructions.filter((each) => each.name === name);

function address() {
  const { isOverview, computation, path, centre, radius, selected, coloring, memory, column } = place;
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
    memory: column !== null && placeAt(memory.places[column]).instruction.name,
    space: column !== null && memory !== data.memories[0] && `${memory.space}`,
  };
  const pairs = Object.entries(fields).filter(([, value]) => value);
  return `#${encoded(name)}?${pairs.map(([key, value]) => `${key}=${encoded(value)}`).join("&")}`;
}

// The open groups would make a link long, so only the browser's history has them.
function remember(isStep) {
  const opened = place.opened && [...place.opened].map((each) => each.key);
  // In a notebook's frame, a bare fragment would be taken as the notebook's.
  const here = location.href.split("#")[0];
  try {
    history[isStep ? "pushState" : "replaceState"]({ opened }, "", here + address());
  } catch (error) {
    // Browsers refuse too many changes in a row, as a key that is held down makes.
    if (error.name !== "SecurityError") throw error;
  }
}

function restore() {
  const keys = history.state?.opened && new Set(history.state.opened);
  const opened = keys && new Set(groups.filter((each) => keys.has(each.key)));
  const isSame = opened?.size === place.opened?.size && [...opened ?? []].every((each) => place.opened.has(each));
  const found = location.hash.length > 1 ? placeIn(fieldsIn(location.hash.slice(1))) : start();
  const isOpened = found.isOverview && !history.state && location.hash;
  go({ ...found, ...(opened && !isSame && { opened }), ...(isOpened && withOpened(found.selected)) }, { isRestoring: true });
}

// A dump writes %add.5, which would be read as the byte AD and the name d.5.
function fieldsIn(fragment) {
  const bare = /^%([\w.-]+)(\?|$)/.exec(fragment)?.[1];
  const isName = bare && (named(bare).length || computationNamed(bare) || !/^%[2-7][\dA-F]/.test(fragment));
  return new URLSearchParams(`name=${fragment.slice(isName ? 1 : 0).replace("?", "&")}`);
}

const computationNamed = (name) => computations.find((each) => each.name === name);
const endsIn = (path, end) => `/${path}`.endsWith(`/${end}`);

// By its whole path, or else by the end of that.
const groupNamed = (name) => groups.find(({ key }) => key === name) ?? groups.find(({ key }) => key && endsIn(key, name));

// A scope as the commands write it. One in a fusion or a shared computation is no layer.
function firstInScope(scope) {
  for (const visit of visits) {
    const at = visit.scopes.findIndex((id) => endsIn(strings[id], scope));
    if (at >= 0) return { instruction: visit.computation.members[at], callers: pathOf(visit) };
  }
  return null;
}

function instructionIn(fields, name) {
  const callers = callersNamed(fields.get("in")?.split("/") ?? []), stated = computationNamed(fields.get("computation"));
  const rank = ({ computation }) => 2 * (computation === stated) + leadsTo(callers, computation);
  const [instruction] = named(name).sort((a, b) => rank(b) - rank(a));
  return { instruction, callers, stated };
}

const leadsTo = (callers, computation) => callers.length > 0 && callsInto(callers.at(-1), computation);

function placeIn(fields) {
  const name = fields.get("name").replace(/^%/, ""), wanted = name || fields.get("scope");
  const direct = instructionIn(fields, name), isNamed = direct.instruction || computationNamed(name);
  const group = wanted && !direct.instruction && groupNamed(wanted);
  const { instruction, callers, stated } = (wanted && !isNamed && !group && firstInScope(wanted)) || direct;
  const change = colorings[0].findings.find((each) => each.details && each.text === fields.get("change"));
  const computation = instruction?.computation ?? stated ?? computationNamed(name) ?? callers.at(-1)?.calls[0]?.called;
  const isLayers = fields.get("view") === "layers" && outermost && (!instruction || isInLayers(instruction));
  const shown = computation ?? entry;
  return {
    ...(computation || group || isLayers ? {
      isOverview: Boolean(group || isLayers),
      computation: shown,
      path: leadsTo(callers, shown) ? callers : pathTo(shown),
      centre: shown.members.find((each) => each.name === fields.get("around")) ?? null,
      selected: instruction || group || change || null,
    } : start()),
    radius: Math.max(Math.floor(fields.get("radius")), 0) || data.radius,
    coloring: coloringNamed(fields.get("color")) ?? place.coloring,
    ...memoryIn(fields),
    problem: wanted && !(instruction || group || isNamed) ? `This module has nothing named ${wanted}.` : "",
  };
}

function memoryIn(fields) {
  const memory = data.memories.find(({ space }) => `${space}` === fields.get("space")) ?? data.memories[0];
  if (!memory || !fields.has("memory")) return { memory, column: null };
  const column = memory.places.findIndex((each) => placeAt(each).instruction.name === fields.get("memory"));
  return { memory, column: column < 0 ? peakColumn(memory) : column };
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
