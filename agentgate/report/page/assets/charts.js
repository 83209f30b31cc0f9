// One measure over the runs. The pointer and the arrow keys move the same cursor.

const MARGIN = { left: 58, right: 18, top: 12, bottom: 28 };
const WIDTH_UNSEEN = 700;

/** Round values that span the data. `scale.from` pins the foot of the axis. */
function ticksFor(values, scale) {
  const high = Math.max(...values) || 1;
  const low = scale.from ?? Math.max(0, Math.min(...values, high - 0.1));
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, at) => Number(((first + at) * step).toPrecision(12)));
}

function chart(points, scale, current) {
  const known = points.flatMap((point, at) => (point[scale.name] ? [at] : []));
  if (!known.length) return null;
  const tip = h("div.tip", { role: "status" });
  const plot = h("div");
  let frame, cursor;
  const pointAt = (at) => {
    cursor = at;
    frame.rule.setAttribute("transform", `translate(${frame.x(at)})`);
    const point = points[at];
    put(
      tip,
      h("b", point[scale.name][1]),
      h("span", pointName(point)),
      h("span", when(point.started)),
      point.changed && h("span", point.changed),
    );
    const [side, other] = frame.x(at) > frame.width / 2 ? ["right", "left"] : ["left", "right"];
    styled(tip, {
      [side]: `${(side === "left" ? frame.x(at) : frame.width - frame.x(at)) + 12}px`,
      [other]: "auto",
    });
  };
  const nearest = (x) =>
    known.reduce((best, at) => (Math.abs(frame.x(at) - x) < Math.abs(frame.x(best) - x) ? at : best));
  const keydown = (event) => {
    const place = known.indexOf(cursor);
    const next = {
      ArrowLeft: known[place - 1],
      ArrowRight: known[place + 1],
      Home: known[0],
      End: known.at(-1),
    }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    pointAt(next);
  };
  const events = {
    keydown,
    focus: () => pointAt(cursor ?? known.at(-1)),
    pointermove: (event) => pointAt(nearest(event.clientX - plot.getBoundingClientRect().left)),
  };
  const label = `${scale.title} in ${counted(known.length, "run")}. The arrow keys read each one.`;
  const element = h("div.chart", { tabindex: 0, role: "group", "aria-label": label, ...events }, plot, tip);
  const draw = () =>
    put(plot, (frame = drawn(points, scale, current, plot.clientWidth || WIDTH_UNSEEN)).picture);
  new ResizeObserver(
    () => plot.clientWidth && plot.clientWidth !== frame.width && requestAnimationFrame(draw),
  ).observe(plot);
  draw();
  return element;
}

function drawn(points, scale, current, width) {
  const value = (point) => point[scale.name][0];
  const known = points.map((point, at) => ({ ...point, at })).filter((point) => point[scale.name]);
  const ticks = ticksFor(known.map(value), scale);
  const floor = scale.height - MARGIN.bottom;
  const x = (at) => MARGIN.left + ((at + 0.5) / points.length) * (width - MARGIN.left - MARGIN.right);
  const y = (amount) => floor - ((amount - ticks[0]) / (ticks.at(-1) - ticks[0])) * (floor - MARGIN.top);
  const upright = (kind, at) => svg("line", { class: kind, x1: at, x2: at, y1: MARGIN.top, y2: floor });
  const level = (tick) => [
    svg("line", { class: "grid", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: MARGIN.left - 10, y: y(tick) + 4, "text-anchor": "end" }, scale.tick(tick)),
  ];
  // Changes are tried and dropped, so the line follows the baseline where there is more than one.
  const baselines = known.filter((point) => point.isBaseline);
  const joined = baselines.length > 1 ? baselines : known;
  const path = joined.map((point) => `${x(point.at)},${y(value(point))}`).join(" ");
  const dot = (point) => {
    const kind = point.id === current ? "current" : point.isBaseline ? "baseline" : "change";
    const radius = kind === "current" ? 5 : width / points.length > 8 ? 3 : 1.5;
    return svg("circle", { class: kind, cx: x(point.at), cy: y(value(point)), r: radius });
  };
  const rule = upright("rule", 0);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${scale.height}`, "aria-hidden": "true" },
    ticks.map(level),
    points.map((point, at) => point.changed && upright("changed", x(at))),
    scale.from === 0 &&
      svg("polygon", {
        class: "area",
        points: `${x(joined[0].at)},${floor} ${path} ${x(joined.at(-1).at)},${floor}`,
      }),
    svg("polyline", { points: path }),
    rule,
    known.map(dot),
    dates(points, width).map(([at, text]) =>
      svg("text", { x: x(at), y: scale.height - 8, "text-anchor": "middle" }, text),
    ),
  );
  return { picture, rule, x, width };
}

function dates(points, width) {
  const format = when(points[0].started, DAY) === when(points.at(-1).started, DAY) ? HOUR : DAY;
  const every = Math.ceil(points.length / Math.max(2, Math.floor(width / 110)));
  const labels = points
    .map((point, at) => [at, when(point.started, format)])
    .filter(([at]) => at % every === 0);
  return labels.filter(([, text], at) => text !== labels[at - 1]?.[1]);
}
