// Where the reader is, and the ways to go elsewhere.

const place = {
  isOverview: false,
  opened: null, // the groups of the overview
  computation: entry,
  path: [], // the callers that lead to it
  centre: null, // set where only a neighbourhood is drawn
  radius: data.radius,
  selected: null, // an instruction, a group, or a finding that has no box
  coloring: colorings[0],
  memory: data.memories[0], // of one space
  column: null, // of the memory plot, if that is shown
  doorway: null, // the caller by which the reader left the overview
  problem: "", // with the address
};

// Going to something is a step in the browser's history. Clicking or opening what is in sight is not.
function go(changes, { isRestoring = false, anchor = null, reveals = true } = {}) {
  const last = { ...place }, before = drawing;
  Object.assign(place, { problem: "" }, changes);
  if (place.isOverview) place.centre = null;
  else if (place.computation.size > data.limit && !place.centre) {
    place.centre = place.selected?.computation === place.computation ? place.selected : place.computation.root;
  }
  const differs = (...keys) => keys.some((key) => place[key] !== last[key]);
  const isElsewhere = differs("isOverview") || (!place.isOverview && (
    differs("computation", "centre") || place.path.length !== last.path.length
    || place.path.some((each, at) => each !== last.path[at])));
  const isNew = isElsewhere || !before.frames.size || (isRestoring && differs("opened"));
  put("said");
  showBars();
  showMemory();
  if (place.isOverview) place.opened ??= firstOpened();
  if (isNew || differs("opened", "radius")) draw(planPlace());
  else if (differs("coloring")) draw(drawing);
  showNotice();
  showDetails();
  if (isNew || differs("coloring")) showSidebar();
  markSelection();
  markMatches();
  const frame = beginningOf(shownAs(place.selected) ?? place.centre);
  if (isNew) camera.begin(drawing, frame ?? firstFrame());
  else {
    camera.adjust();
    if (before.frames.has(anchor)) camera.follow(before.frames.get(anchor), drawing.frames.get(anchor));
    if (frame && reveals) camera.reveal(frame);
  }
  remember(!isRestoring && (isElsewhere || (differs("selected") && reveals && !anchor)));
}

// The corner of a group that is wider than the window may be empty, so its first box stands in.
function beginningOf(box) {
  const frame = drawing.frames.get(box), width = (0.9 * camera.width) / camera.scale;
  if (!frame?.isOpen || frame.width <= width / 0.9) return frame;
  const top = highest(box.children.map((each) => drawing.frames.get(each)));
  return { ...frame, width, x: clamp(top.x + (top.width - width) / 2, frame.x, frame.x + frame.width - width) };
}

const highest = (frames) => frames.reduce((top, each) => (each.y < top.y ? each : top), frames[0]);

function firstFrame() {
  const frames = [...drawing.frames.values()];
  const innermost = frames.findLast((each) => each.isOpen);
  return innermost ?? highest(frames);
}

// The way that the reader came, or else the way to a finding, or else the first that there is.
function pathTo(computation) {
  if (computation === place.computation) return place.path;
  const path = [];
  for (let at = computation; at.callers.length && !path.includes(at.callers[0]); at = path[0].computation) {
    const leadsHere = (caller) => callsInto(caller, at);
    const known = [place.path, ...place.coloring.findings.map(({ callers }) => callers)].find((callers) => callers.some(leadsHere));
    if (known) return [...known.slice(0, known.findIndex(leadsHere) + 1), ...path];
    path.unshift(at.callers[0]);
  }
  return path;
}

function show(computation, { selected = null, centre = null, path = pathTo(computation) } = {}) {
  go({ isOverview: false, computation, path, centre, selected });
}

function showOverview(selected) {
  if (!isInLayers(selected)) selected = place.path.findLast((each) => each.group) ?? null;
  go({ isOverview: true, ...withOpened(selected), ...within(selected) });
}

// In the overview too, the path is that of the selected instruction.
function within(selected) {
  const computation = selected?.computation ?? entry;
  return { selected, computation, path: pathTo(computation) };
}

function withOpened(box) {
  const closed = box ? groupsAround(box).slice(1).filter((each) => !place.opened?.has(each)) : [];
  return closed.length ? { opened: new Set([...(place.opened ?? firstOpened()), ...closed]) } : {};
}

function select(selected) {
  if (selected) makeRoomForDetails();
  go({ ...(place.isOverview ? within(selected) : { selected }), problem: place.problem }, { reveals: false });
}

function goTo(box, path) {
  if (box.isGroup || (place.isOverview && isInLayers(box))) return showOverview(box);
  const isWalking = place.centre && box.computation === place.computation;
  return show(box.computation, { selected: box, centre: isWalking ? box : null, path });
}

const goToPlace = ({ instruction, callers }) => goTo(instruction, callers.length ? callers : undefined);

function goToFinding(finding) {
  makeRoomForDetails();
  if (finding.instruction) goToPlace(finding);
  if (finding.details) select(finding);
}

function toggle(group) {
  const opened = new Set(place.opened);
  if (!opened.delete(group)) opened.add(group);
  go({ opened, ...within(group) }, { anchor: group });
}

// It goes where the colours point: into the branch, and to the instruction, that is marked most.
function enter(caller, called) {
  const { coloring } = place, path = [...pathTo(caller.computation), caller];
  const inside = (called ? [called] : caller.calls.map((each) => each.called)).flatMap((each) => each.members);
  const firstOf = (shade) => inside.find((each) => markOf(coloring, each, path).shade === shade);
  const marked = coloring.singlesOut ? coloring.legend.map((_, shade) => firstOf(shade)) : [];
  const selected = marked.find(Boolean) ?? (called ?? caller.calls[0].called).root;
  if (place.isOverview || caller === place.doorway) place.doorway = place.isOverview ? caller : null;
  if (selected) show(selected.computation, { selected, path });
}

function leave() {
  const caller = place.path.at(-1);
  if (caller === place.doorway) showOverview(caller);
  else goTo(caller);
}

function start() {
  const { overview, computation, centre, selected } = data.start;
  const focus = instructions[centre ?? selected] ?? null;
  const fresh = { centre: null, radius: data.radius, column: null };
  if (overview) {
    // Without scopes, the costliest work is what there is to go by.
    const isShown = focus?.group && (data.overview.remark || colorings[0].singlesOut);
    return { ...fresh, isOverview: true, ...within(isShown ? focus : null) };
  }
  const shown = focus?.computation ?? computations[computation];
  const { callers = [] } = colorings[0].findings.find((each) => each.instruction === focus) ?? {};
  const path = callers.length ? callers : pathTo(shown);
  return { ...fresh, isOverview: false, computation: shown, path, centre: instructions[centre] ?? null, selected: focus };
}
