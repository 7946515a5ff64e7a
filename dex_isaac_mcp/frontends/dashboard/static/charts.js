// Draws each [data-chart] with BokehJS. pages/curves.py makes the data. The title and the legend are the page's own,
// and Bokeh escapes the values in its tooltips, so nothing that a user wrote is read as markup.

const darkMode = matchMedia("(prefers-color-scheme: dark)");
const NEAR_PIXELS = 100;
const charts = new Map();
let loading;

export async function drawCharts() {
  for (const element of charts.keys()) if (!element.isConnected) remove(element);
  if (!document.querySelector("[data-chart]")) return;
  await (loading ??= Promise.all(["bokeh", "bokeh-api"].map(loadScript)).then(() => Bokeh.set_log_level("warn")));
  for (const element of document.querySelectorAll("[data-chart]")) {
    const { top, bottom } = element.getBoundingClientRect();
    // Drawing is what an open page costs, so a chart that is far off the screen waits until it is scrolled to.
    if (bottom > -NEAR_PIXELS && top < innerHeight + NEAR_PIXELS) await draw(element);
  }
}

function loadScript(name) {
  return new Promise((onload, onerror) => {
    const attributes = { src: `/bokeh/${name}.min.js`, async: false, onload, onerror };
    document.head.append(Object.assign(document.createElement("script"), attributes));
  });
}

const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** New points go into the chart that is there, which keeps its zoom. Other lines or marks need a new one. */
async function draw(element) {
  let chart = charts.get(element);
  if (chart?.isBuilding) return;
  if (chart?.json === element.dataset.chart && chart.isDark === darkMode.matches) return;
  const data = JSON.parse(element.dataset.chart);
  const lines = data.lines.map((line) => [line.label, line.x.length < 2]); // A lone point is drawn as a dot.
  const layout = JSON.stringify([data.title, data.x_label, data.marks, lines]);
  if (chart?.layout !== layout || chart.isDark !== darkMode.matches) {
    remove(element);
    chart = { layout, isDark: darkMode.matches, json: element.dataset.chart, isBuilding: true };
    charts.set(element, chart);
    chart.sources = await build(element, data);
    element.querySelector(".sketch")?.remove();
    chart.isBuilding = false;
    draw(element); // It may have changed meanwhile.
  } else {
    data.lines.forEach((line, index) => (chart.sources[index].data = columnsOf(line)));
    chart.json = element.dataset.chart;
  }
}

/** Beside the plot, Bokeh puts a view for its notifications into the element. */
function remove(element) {
  charts.delete(element);
  for (const view of [...Bokeh.index]) if (view.el.parentElement === element) view.remove();
}

/** A NaN breaks the line where a rollback undid some iterations. */
function columnsOf(line) {
  const [x, y] = [[...line.x], [...line.y]];
  for (const step of line.breaks) {
    const index = x.findIndex((each) => each > step);
    if (index <= 0) continue;
    x.splice(index, 0, step);
    y.splice(index, 0, NaN);
  }
  return { x, y, label: x.map(() => line.label) };
}

/** Returns the data source of each line. */
async function build(element, data) {
  const plot = Bokeh.Plotting.figure({
    sizing_mode: "stretch_both",
    tools: "box_zoom,reset",
    toolbar_location: "right",
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
    x_axis_label: data.x_label,
  });
  plot.toolbar.setv({ logo: null, autohide: true });
  if (matchMedia("(pointer: coarse)").matches) plot.toolbar.active_drag = null; // A finger is to scroll the page.
  for (const axis of [...plot.xaxes, ...plot.yaxes]) {
    axis.setv({ axis_line_color: color("line"), major_tick_line_color: color("line"), minor_tick_line_color: null });
    axis.setv({ major_label_text_color: color("soft"), axis_label_text_color: color("soft"), axis_label_text_font_style: "normal" });
  }
  for (const grid of [...plot.xgrids, ...plot.ygrids]) grid.setv({ grid_line_color: color("line"), grid_line_alpha: 0.5 });
  plot.xaxes[0].ticker.min_interval = 1;

  const [x, y] = [{ field: "x" }, { field: "y" }];
  const sources = data.lines.map((line) => new Bokeh.ColumnDataSource({ data: columnsOf(line) }));
  const renderers = sources.map((source, index) => {
    const line_color = color(`line${index % 8}`);
    if (data.lines[index].x.length < 2) plot.scatter(x, y, { source, size: 5, color: line_color });
    return plot.line(x, y, { source, line_color, line_width: 1.6, line_dash: index % 16 >= 8 ? "dashed" : "solid" });
  });
  const tooltips = [[data.x_label, "@x{0,0}"], ["value", "@y"], ["line", "@label"]];
  plot.add_tools(new Bokeh.HoverTool({ renderers, tooltips, visible: false }));
  if (data.marks?.length) addMarks(plot, data.marks);
  await Bokeh.Plotting.show(plot, element);
  return sources;
}

/** A numbered line at each change. Its reason is in a tooltip, and in the list under the page's first chart. */
function addMarks(plot, marks) {
  const columns = {
    x: marks.map((mark) => mark.iteration),
    what: marks.map((mark) => `${mark.kind} ${mark.what}`),
    why: marks.map((mark) => mark.why ?? ""),
  };
  const source = new Bokeh.ColumnDataSource({ data: columns });
  const lines = plot.vspan({ field: "x" }, { source, line_color: color("fair"), line_dash: "dashed", line_width: 1.5 });
  plot.add_tools(new Bokeh.HoverTool({ renderers: [lines], tooltips: [["change", "@what"], ["why", "@why"]], visible: false }));
  for (const mark of marks) {
    // Neighbours stand at different heights, since two changes may share an iteration.
    const place = { x: mark.iteration, y: 2 + 17 * ((mark.number - 1) % 4), y_units: "screen", text_align: "center", padding: [1, 4] };
    const look = { text_color: color("paper"), text_font_size: "12px", background_fill_color: color("fair") };
    plot.add_layout(new Bokeh.Label({ text: String(mark.number), ...place, ...look }));
  }
}

darkMode.addEventListener("change", drawCharts);
for (const event of ["scroll", "resize"]) addEventListener(event, drawCharts, { passive: true });
