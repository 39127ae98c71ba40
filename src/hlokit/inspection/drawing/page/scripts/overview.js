// The plan of the overview, in which each open group is laid out by itself. graph.js says what a
// plan is.

const LONGEST_COLUMN = 10;

function planOverview(opened) {
  const room = clamp(camera.width / 0.9 - 60, 260, 900);
  const layout = layOutGroup(outermost, opened, room);
  const plan = { width: layout.width, height: layout.height, frames: new Map(), edges: [] };
  addToPlan(plan, outermost, layout, 0, 0);
  return plan;
}

function layOutGroup(group, opened, room) {
  const { boxes, edges } = withPorts(group);
  const inner = boxes.map((each) => opened.has(each) && layOutGroup(each, opened, room - 2 * PADDING));
  const sizes = boxes.map((each, at) => {
    if (each.isPort) return portSize(each);
    const closed = each.isGroup ? groupSize(each) : instructionSize(each, isSlim(each));
    if (!inner[at]) return closed;
    const width = Math.max(closed.width, inner[at].width + 2 * PADDING + 4);
    return { width, height: inner[at].height + HEADING + PADDING + 2, isOpen: true };
  });
  if (readsAsText(group, sizes, edges)) return { boxes, edges, inner, ...layOutInLines(sizes, edges, room) };
  return { boxes, edges, inner, ...layOutInRows(sizes, edges, group.hasLayers ? 17 : 28) };
}

// A chain of layers would be a long thin column, and leave most of the screen empty.
function readsAsText(group, sizes, edges) {
  if (!group.hasLayers) return false;
  if (group.times > MANY_REPEATS) return true;
  const isChain = edges.length === sizes.length - 1 && edges.every(([from, to]) => to === from + 1);
  if (group === outermost) return isChain && sizes.length > 2 * LONGEST_COLUMN;
  return isChain && (sizes.length > LONGEST_COLUMN || !sizes.some((each) => each.isOpen));
}

function addToPlan(plan, { children, minorEdges, entries, exits }, { boxes, edges, frames, routes, inner }, x, y) {
  const isMinor = ({ isDrawn }) => !isDrawn;
  const add = (from, to, route = null) => plan.edges.push({ from, to, route, x, y });
  edges.forEach(([from, to], at) => add(boxes[from], boxes[to], routes[at]));
  for (const [from, to] of minorEdges) add(children[from], children[to]);
  for (const { far, child } of entries.filter(isMinor)) add(far, children[child]);
  for (const { far, child } of exits.filter(isMinor)) add(children[child], far);
  boxes.forEach((box, at) => {
    const frame = { ...frames[at], x: x + frames[at].x, y: y + frames[at].y };
    plan.frames.set(box, frame);
    if (inner[at]) addToPlan(plan, box, inner[at], frame.x + (frame.width - inner[at].width) / 2, frame.y + HEADING);
  });
}

// As many of the groups that are worth opening as can be read at once. One that is most of the
// module is opened even if the drawing must then be panned.
function firstOpened() {
  const opened = new Set();
  for (const group of data.overview.opening.map((id) => groups[id])) {
    if (group.group !== outermost && !opened.has(group.group)) continue;
    opened.add(group);
    const isMost = group.measures.cost[0] > 0.5 && group.times === 1;
    if (!isMost && camera.scaleFor(planOverview(opened)) < 0.85) opened.delete(group);
  }
  return opened;
}
