// The rows and lists of the side panels.

const PAGE = 200;

// Its end stays in sight where it is too long.
function elided(text) {
  const cut = Math.max(text.length - 8, 0);
  return html("span", { class: "elided" }, html("span", {}, text.slice(0, cut)), html("span", {}, text.slice(cut)));
}

function row(text, aside, click, { below = "", isCurrent = false, swatch = null } = {}) {
  return html(
    "button", { class: "row", title: `${text}\n${below}`.trim(), "aria-current": isCurrent, click },
    html("div", {}, swatch && html("i", { style: `background: ${swatch}` }), elided(text), aside && html("small", {}, aside)),
    below && html("div", { class: "below" }, below),
  );
}

const plainShape = (each) => each.shape.replace(/\{[^}…]*\}?/g, "");

// What tells it from others of its kind: its scope, or else where it is, and its shape.
function whereabouts(each, callers) {
  const where = scopeOf(each, callers) || layerOf(each)?.key || (each.computation === entry ? "" : each.computation.name);
  return [where, plainShape(each)].filter(Boolean).join("  ");
}

const link = (each, prefix = "") => row(prefix + each.name, plainShape(each), () => goTo(each));
const passage = (title, text) => text && [html("h3", {}, title), html("pre", {}, text)];
const section = (title, items, toRow, first) => items.length > 0 && [html("h3", {}, title), paged(items, toRow, first)];

function paged(items, toRow, end = 30, begin = 0) {
  const rows = items.slice(begin, end).map((each, at) => toRow(each, begin + at));
  const rest = items.length - end;
  if (rest <= 0) return rows;
  const more = button(rest > PAGE ? `Show ${PAGE} more of ${figure(rest)}` : `Show ${rest} more`, () => {
    const next = present(paged(items, toRow, end + PAGE, end));
    more.replaceWith(...next);
    next[0].focus({ preventScroll: true });
  }, { class: "more" });
  return [...rows, more];
}
