// Memory over the schedule, and what is alive at one step. memory.py writes what is read here.

const aliveBytes = (column) => sum(data.memory.kinds.map(([, , sizes]) => sizes[column]));
let shownColumn = null;

function peakColumn() {
  const totals = data.memory.steps.map((_, column) => aliveBytes(column));
  return totals.indexOf(greatest(totals));
}

function bytes(size) {
  const power = clamp(Math.floor(Math.log2(size) / 10), 0, 5);
  return power ? `${(size / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB` : `${size} B`;
}

const showColumn = (column) => go({ column }, { reveals: false });

function showMemory() {
  const { column } = place;
  byId("memory").hidden = column === null;
  byId("show-memory").setAttribute("aria-pressed", column !== null);
  if (column === null || column === shownColumn) return;
  if (shownColumn === null) drawPlot();
  shownColumn = column;
  byId("cursor").setAttribute("d", `M${column + 0.5} 0V100`);
  byId("plot").setAttribute("aria-valuenow", data.memory.steps[column]);
  put("alive", describeAlive(column));
}

function drawPlot() {
  const { kinds, steps, peak, isEstimate, length } = data.memory;
  const tops = steps.map(() => 0), most = aliveBytes(peakColumn());
  const areas = kinds.map(([, color, sizes]) => {
    const outline = sizes.map((size, at) => `V${(100 - (100 * (tops[at] += size)) / (most || 1)).toFixed(1)}H${at + 1}`);
    return svg("path", { d: `M0 100${outline.join("")}V100Z`, fill: color });
  });
  byId("plot").setAttribute("viewBox", `0 0 ${steps.length} 100`);
  put("plot", areas.reverse(), svg("path", { id: "cursor" }));
  put(
    "memory-heading",
    html("strong", {}, `Needs ${isEstimate ? "about " : ""}${bytes(peak)}`),
    kinds.map(([kind, color]) => html("span", {}, html("i", { style: `background: ${color}` }), kind)),
  );
  put("memory-axis", html("span", {}, `0 to ${bytes(most)} alive`), html("span", {}, `${count(length, "step")} of the schedule`));
}

function describeAlive(column) {
  const { steps, kinds } = data.memory, step = steps[column];
  const running = instructions[data.memory.instructions[column]];
  const found = data.memory.groups.flatMap(([kind, shape, origin, all]) => {
    const arrays = all.filter(([, , first, last]) => first <= step && step <= last);
    const size = sum(arrays.map(([, each]) => each));
    return arrays.length ? [{ swatch: kinds[kind][1], shape: strings[shape], origin: strings[origin], arrays, size }] : [];
  });
  return [
    html(
      "h3", {}, `${bytes(aliveBytes(column))} alive at step ${figure(step)}, `,
      button(running.name, () => goTo(running), { class: "link" }),
    ),
    paged(found.sort((a, b) => b.size - a.size), aliveRow),
  ];
}

// Like arrays share a row, which leads to the first of them and lists them all.
function aliveRow({ swatch, shape, origin, arrays, size }) {
  const makers = arrays.map(([id]) => instructions[id]);
  const each = html("div", { class: "inner" });
  const click = () => {
    const isClosed = !each.children.length && makers.length > 1;
    each.replaceChildren(...(isClosed ? paged(makers, (maker) => row(maker.name, scopeOf(maker), () => goTo(maker))) : []));
    goTo(makers[0]);
  };
  const title = makers.length > 1 ? `${figure(makers.length)} × ${shape}` : shape;
  const below = origin || makers[0].name + (makers.length > 1 ? ", …" : "");
  return html("div", {}, row(title, bytes(size), click, { below, swatch }), each);
}

function pointAtPlot(event) {
  if (!event.buttons) return;
  const { left, width } = byId("plot").getBoundingClientRect(), columns = data.memory.steps.length;
  showColumn(clamp(Math.floor(((event.clientX - left) / width) * columns), 0, columns - 1));
}

function pressInPlot(event) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!by) return;
  event.stopPropagation();
  showColumn(clamp(place.column + by, 0, data.memory.steps.length - 1));
}
