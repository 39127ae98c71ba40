// How an instruction and a group look, and how large they are.

const CHARACTER_WIDTH = 6.65;
const HEADING = 28;
const PADDING = 10;
const MANY_REPEATS = 8;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

const label = (kind, x, y, text) => text && svg("text", { class: kind, x, y }, text);
const linesOf = (each) => [shortened(each.what), shortened(each.name), each.shape];
const argumentPath = (each) => each.what.startsWith("parameter ") && each.opName;
const slimLine = (each) => shortened(/^(fusion|call)\b/.test(each.what) ? each.name : argumentPath(each) || each.what);
const secondLine = (group) => group.shape || group.size.split(", ")[0];
const canEnter = (each) => each.calls.some(({ called }) => !called.isTrivial || !each.what.endsWith(")"));

function measureOf(group) {
  const [size, text, color] = group.measures[place.coloring.name];
  return { size, text, color };
}

// Beside layers, what lies between them takes one line, and so does each of many repeats.
function isSlim(box) {
  const outer = box.group;
  return outer.hasLayers && (box.isInstruction || box.kind === "rest" || outer.times > MANY_REPEATS);
}

function instructionSize(each, slim) {
  const lines = slim ? [slimLine(each)] : linesOf(each);
  return { width: greatest(lines.map((line) => line.length)) * CHARACTER_WIDTH + 26, height: slim ? 20 : 50, slim };
}

function instructionBox(each, { width, height, slim }, enters) {
  const [what, name, shape] = linesOf(each);
  return [
    svg("title", {}, [each.text.slice(0, 300), lineOf(each, place.isOverview ? [] : place.path)].join("\n").trim()),
    svg("rect", { class: "face", width, height, rx: slim ? 10 : 7 }),
    slim ? label("", width / 2, 14, slimLine(each))
      : [label("what", width / 2, 15, what), label("", width / 2, 29, name), label("shape", width / 2, 43, shape)],
    canEnter(each) && knob("enter", width - 3, slim ? 10 : 3, `Go into ${each.name}`, "M-3 0H3M0 -3V3", enters),
  ];
}

// Its first line has a knob, its name, how it repeats, and its measure.
function groupSize(group) {
  const slim = isSlim(group);
  const share = greatest(Object.values(group.measures).map(([, text]) => textWidth(text, "600 11.5px")));
  const first = 24 + nameWidth(group) + markWidth(group) + 10 + share + 8;
  const width = Math.ceil(Math.max(first, slim ? 0 : secondLine(group).length * 6.1 + 34));
  return { width, height: group.kind === "rest" && slim ? 20 : slim ? 26 : 42, slim };
}

const nameWidth = (group) => textWidth(shortened(group.name, 40), group.kind === "rest" ? "11.5px" : "600 12.5px");
const markWidth = (group) => (group.mark ? textWidth(group.mark, "600 11px") + 18 : 0);

function groupBox(group, { width, height, slim, isOpen }, toggles) {
  const { size, text } = measureOf(group), share = place.coloring.singlesOut ? 0.01 : size;
  const y = isOpen ? HEADING / 2 : slim ? height / 2 : 14, rx = group.kind === "rest" && slim && !isOpen ? 10 : 7;
  const markAt = 24 + nameWidth(group) + 6;
  return [
    svg("title", {}, `${group.key}\n${group.size}`),
    !isOpen && group.mark && [6, 3].map((by) => svg("rect", { class: "sheet", x: by, y: by, width, height, rx })),
    svg("rect", { class: "face", width, height, rx, style: `--weight: ${Math.sqrt(share).toFixed(3)}` }),
    label("name", 24, y + 4, shortened(group.name, 40)),
    group.mark && [
      svg("rect", { class: "badge", x: markAt, y: y - 8, width: markWidth(group) - 6, height: 16, rx: 8 }),
      label("mark", markAt + 6, y + 4, group.mark),
    ],
    label("share", width - 8, y + 4, text),
    !isOpen && !slim && label("shape", 24, 33, secondLine(group)),
    knob("toggle", 13, y, isOpen ? "Close" : "Open", isOpen ? "M-3.5 0H3.5" : "M-3.5 0H3.5M0 -3.5V3.5", toggles),
  ];
}

function knob(kind, x, y, title, sign, act) {
  const click = (event) => {
    event.stopPropagation();
    if (!camera.dragged && event.detail < 2) act();
  };
  return svg(
    "g",
    { class: kind, transform: `translate(${x} ${y})`, click, dblclick: (event) => event.stopPropagation() },
    svg("title", {}, title), svg("circle", { r: 8 }), svg("path", { d: sign }),
  );
}
