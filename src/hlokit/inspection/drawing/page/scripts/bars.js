// What stands above and below the drawing: the switches, the path, the notice and the legend.

const nameOf = (coloring) => (coloring === "nan" ? "first NaN" : coloring);
const choice = (text, title, isOn, click) => button(text, click, { title, "aria-pressed": isOn });

function showBars() {
  const { isOverview, selected, coloring } = place;
  const instruction = selected?.isGroup ? membersOf(selected).at(-1) : selected?.isInstruction ? selected : null;
  put("views", outermost && [
    choice("Layers", "Group by scope", isOverview, () => showOverview(selected)),
    choice("Instructions", "Show one computation", !isOverview, () => (
      show(instruction?.computation ?? place.computation, { selected: instruction })
    )),
  ]);
  put("colorings", colorings.map((each) => (
    choice(nameOf(each.name), `Colour by ${nameOf(each.name)}`, each === coloring, () => go({ coloring: each }, { reveals: false }))
  )));
  const key = ([meaning, color]) => html("span", {}, html("i", { class: "colored", style: `--color: ${color}` }), meaning);
  put("legend", coloring.legend.map(key));
  showPath();
}

// The last step stays in sight, and those before it scroll.
function showPath() {
  const { isOverview, selected, path, computation } = place;
  const steps = isOverview
    ? [...(isInLayers(selected) ? [...groupsAround(selected), selected] : [outermost])].map((each) => (
      each === outermost ? button("all layers", () => select(null)) : button(each.name, () => goTo(each))
    ))
    : [
      ...path.map((caller, at) => button(at ? path[at - 1].name : caller.computation.name, () => goTo(caller))),
      button(path.length ? `${path.at(-1).name} (${computation.name})` : computation.name, () => show(computation)),
    ];
  const here = steps.pop();
  if (!isOverview && path.length) {
    here.replaceChildren(html("span", {}, `${path.at(-1).name} `), html("span", {}, `(${computation.name})`));
  }
  put("path", steps.length > 0 && html("div", { id: "callers" }, steps), fill(here, { id: "here", title: here.textContent }, []));
  byId("callers")?.scrollTo(byId("callers").scrollWidth, 0);
}

function showNotice() {
  const { isOverview, computation, centre, radius, selected } = place;
  const leftOut = isOverview ? 0 : drawing.edges.filter((each) => !each.route).length;
  const reach = (text, by) => {
    const isSame = radius + by < 1 || (by > 0 && neighbourhood(centre, radius + by).length === drawing.frames.size);
    const click = () => go({ radius: radius + by, selected: centre }, { anchor: centre });
    return button(text, click, { class: "link", disabled: isSame ? "" : null });
  };
  put(
    "notice",
    [place.problem, data.note].map((text) => text && html("strong", {}, text)),
    isOverview && data.overview.remark && html("span", {}, data.overview.remark),
    leftOut > 0 && html("span", {}, `Select an instruction to see its long edges: ${figure(leftOut)} are not drawn.`),
    centre && html(
      "span", {},
      `${drawing.frames.size} of ${count(computation.size, "instruction")}, around ${shortened(centre.name)}. Double-click to walk on.`,
      reach("Less", -1), reach("More", 1),
      computation.size <= data.limit && button("All", () => show(computation, { selected }), { class: "link" }),
    ),
  );
}
