// Draws a Vega-Lite spec. While that stays the same only its rows are replaced, which is faster.
async function render({ model, el }) {
  let view, drawnSpec, drawnVersion, queue = Promise.resolve();

  async function draw() {
    const { spec, rows, signals, version } = JSON.parse(model.get("content"));
    if (version === drawnVersion) return;
    if (JSON.stringify(spec) === drawnSpec) {
      for (const [name, values] of Object.entries(rows)) view.data(name, values);
    } else {
      drawnSpec = JSON.stringify(spec);
      view?.finalize();
      const whole = { ...spec, datasets: { ...spec.datasets, ...rows } };
      view = (await vegaEmbed(el, whole, { actions: false, renderer: "svg" })).view;
      const size = { maxWidth: "100%", width: "auto", height: "auto" };
      Object.assign(el.querySelector("svg").style, size);
      view.addEventListener("click", (_, item) => item?.datum && model.send({ ...item.datum }));
    }
    for (const [name, value] of Object.entries(signals)) view.signal(name, value);
    await view.resize().runAsync();
    el.dataset.version = drawnVersion = version;
  }

  const schedule = () => (queue = queue.then(draw).catch((error) => {
    drawnSpec = undefined;
    console.error(error);
    el.textContent = `The chart could not be drawn: ${error}`;
  }));
  el.classList.add("statebench-chart");
  el.style.maxWidth = "100%";
  model.on("change:content", schedule);
  await schedule();
  // Run All ends on the last cell before that cell has any height.
  const explorer = () => el.closest(".jp-mod-active .statebench-explorer");
  setTimeout(() => explorer()?.scrollIntoView({ block: "nearest" }), 400);
  const ask = () => el.offsetParent && !document.hidden && !isGone() && model.send({});
  // JupyterLab tells a widget of a restart, but not of a kernel that is shut down or out of reach.
  const kernel = model.widget_manager?.kernel;
  const isGone = () => Boolean(kernel) && (
    kernel.isDisposed || kernel.status === "dead" || kernel.connectionStatus !== "connected");
  const mark = () =>
    el.closest(".statebench-explorer")?.toggleAttribute("data-kernel-gone", isGone());
  const timers = [setInterval(mark, 300), model.get("watches") && setInterval(ask, 3000)];
  return () => {
    timers.forEach(clearInterval);
    view?.finalize();
  };
}

export default { render };
