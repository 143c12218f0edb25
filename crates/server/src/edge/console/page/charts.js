// Line charts, in SVG.

const pathThrough = (points) => points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

function trace(points, floor, tone, isFilled) {
  const line = pathThrough(points);
  const area = `${line}V${floor}H${points[0][0].toFixed(1)}Z`;
  return svg("g", { class: tone }, isFilled && svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line }));
}

function sparkline(values) {
  if (values.length < 2 || !values.some(Boolean)) return null;
  const [width, height, top] = [120, 22, Math.max(...values)];
  const points = values.map((value, i) => [(i * width) / (values.length - 1), height - 1 - (value / top) * (height - 2)]);
  return svg("svg", { width, height, role: "img", "aria-label": "Recent depth" }, trace(points, height, "first", true));
}

// The least round number that is no less than `value`, and whose half is whole.
function roundTop(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return power * [2, 4, 6, 8, 10].find((step) => step * power >= value);
}

// Each of `series` is a name and the key of its value in the points.
function chart(title, history, series) {
  const tones = ["first", "second"];
  const legend = series.length > 1 && series.map(([name], i) => h("span", { class: tones[i] }, `${i ? "┅" : "━"} ${name}`));
  const heading = [h("h2", {}, title), legend];
  if (history.length < 2) return card(heading, remark("The chart starts once the queue has been in use for fifteen seconds."));
  const [width, height, left, above, below] = [580, 160, 56, 8, 138];
  const span = Math.max(60, Math.ceil(history[0].seconds_ago / 60) * 60);
  const top = roundTop(Math.max(...series.flatMap(([, key]) => history.map((point) => point[key]))));
  const x = (secondsAgo) => width - (secondsAgo / span) * (width - left);
  const y = (value) => below - (value / top) * (below - above);
  const levels = [0, top / 2, top].map((value) => [
    svg("line", { class: "rule", x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value.toLocaleString("en", { notation: "compact" })),
  ]);
  const times = [
    svg("text", { x: left, y: height - 5 }, `${span / 60} min ago`),
    svg("text", { x: width, y: height - 5, "text-anchor": "end" }, "now"),
  ];
  const traces = series.map(([, key], i) =>
    trace(history.map((point) => [x(point.seconds_ago), y(point[key])]), below, tones[i], series.length === 1));
  const attributes = { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return card(heading, svg("svg", attributes, levels, times, traces));
}
