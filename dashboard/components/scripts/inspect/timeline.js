// The timeline, a plotly figure. The selection and the hits are laid over it: moving them inside would redraw every point.

class Timeline {
  constructor(container, { figure, timed, byTime }) {
    const layout = fitted(figure.layout, container.offsetWidth);
    Object.assign(this, { byTime, band: el(".ms-band", { hidden: "" }), ticks: el(".ms-ticks") });
    this.chart = el(".ms-chart", { role: "img", "aria-label": "The run's steps, in a lane for each agent", style: `height: ${layout.height}px` });
    const axis = timed && segments("Axis", { false: "By step", true: "By time" }, String(byTime), (value) => go({ by_time: value === "true" }));
    fill(container, el(".ms-timeline", null, this.chart, this.band, this.ticks, axis));
    this.draw(figure.data, layout);
  }

  async draw(data, layout) {
    const plotly = await library("plotly", "Plotly");
    if (this.isGone) return;
    const clear = "rgba(0,0,0,0)";
    const theme = { font: { color: themeValue("gray-color"), family: themeValue("font") }, paper_bgcolor: clear, plot_bgcolor: clear };
    await plotly.newPlot(this.chart, structuredClone(data), { ...structuredClone(layout), ...theme }, { displayModeBar: false, doubleClick: false });
    if (this.isGone) return;
    this.plotly = plotly;
    this.places = new Map(data.filter((trace) => trace.mode === "markers" && !trace.xaxis).flatMap(({ customdata = [], x }) => customdata.map((step, at) => [step, x[at]])));
    this.chart.on("plotly_click", ({ points }) => (this.clicked = points[0].customdata));
    this.chart.on("plotly_afterplot", () => this.select(page.cursor.step));
    this.chart.onclick = (click) => this.onClick(click);
    this.observer = new ResizeObserver(() => this.chart.offsetWidth && plotly.Plots.resize(this.chart));
    this.observer.observe(this.chart);
    this.select(page.cursor.step);
  }

  destroy() {
    this.isGone = true;
    this.observer?.disconnect();
    this.plotly?.purge(this.chart);
  }

  /** The plot's box, and the height of its last row if that is the strip for the whole run. */
  get area() {
    const box = this.chart.querySelector(".nsewdrag").getBoundingClientRect();
    const { xaxis2, yaxis } = this.chart.layout;
    return Object.assign(box, { strip: xaxis2 ? box.height / yaxis.tickvals.length : 0 });
  }

  select(step) {
    if (!this.places || this.isGone) return;
    const [area, frame] = [this.area, this.chart.getBoundingClientRect()];
    const [first, last] = this.chart.layout.xaxis.range;
    const unit = area.width / (last - first);
    const width = this.byTime ? 14 : Math.min(unit, 34);
    const left = (at) => area.left - frame.left + (this.places.get(at) - first) * unit - width / 2;
    const top = area.top - frame.top;
    this.band.hidden = !this.places.has(step);
    this.band.style.cssText = `left: ${left(step)}px; top: ${top}px; width: ${width}px; height: ${area.height - area.strip}px`;

    const marks = fed("marks");
    const place = [area.left, area.width, top].join();
    if (this.marks === marks && this.place === place) return;
    Object.assign(this, { marks, place });
    const [kind, all] = marks?.condition ? ["mention", marks.condition.mentions] : ["hit", marks?.hits.map(([hit]) => hit) ?? []];
    const steps = all.filter((at) => this.places.has(at));
    fill(this.ticks, steps.map((at) => el(`i.${kind}`, { style: `left: ${left(at) + 1}px; top: ${top - 4}px; width: ${width - 2}px` })));
  }

  /** A click selects the nearest step. In the strip for the whole run, columns are too thin, so a clicked point is used. */
  onClick({ clientX, clientY }) {
    const { area, clicked } = this;
    this.clicked = null;
    if (clientX < area.left || clientY > area.bottom) return;
    const inStrip = clientY > area.bottom - area.strip;
    const [first, last] = this.chart.layout[inStrip ? "xaxis2" : "xaxis"].range;
    const x = first + ((clientX - area.left) / area.width) * (last - first);
    const [nearest] = [...this.places].reduce((best, place) => (Math.abs(place[1] - x) < Math.abs(best[1] - x) ? place : best));
    go({ step: inStrip ? (clicked ?? Math.round(x)) : this.byTime ? (clicked ?? nearest) : nearest });
  }
}

/** In a narrow window the legend takes several lines. */
function fitted(layout, width) {
  const narrow = width < 600 && { height: layout.height + 60, margin: { ...layout.margin, r: 18, b: layout.margin.b + 60 } };
  return { ...layout, ...narrow, xaxis: withRoomForTicks(layout.xaxis, width) };
}

/** The axis with only as many ticks as can be read at this width, of which the lanes' names take a part. */
function withRoomForTicks(axis, width) {
  const { tickvals, ticktext, dtick, range } = axis;
  const every = (ticks, each) => Math.ceil((ticks * each) / Math.max(width - 130, 100));
  if (!tickvals) return { ...axis, dtick: dtick * every((range[1] - range[0]) / dtick, 28) };
  const kept = (_, at) => at % every(tickvals.length, 70) === 0;
  return { ...axis, tickvals: tickvals.filter(kept), ticktext: ticktext.filter(kept) };
}
