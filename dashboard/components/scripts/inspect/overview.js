// The picture at the top: the story, the timeline of all steps, or the dependency graph.

const OVERVIEWS = { story: "Story", steps: "All steps", graph: "Graph", none: "Hide" };

/** Resolves to the global that a script of dashboard/__main__.py defines. It is fetched when first needed. */
function library(name, global) {
  bus.libraries ??= {};
  return (bus.libraries[name] ??= new Promise((resolve) => {
    const onerror = () => delete bus.libraries[name];
    document.head.append(el("script", { src: `libraries/${name}.js`, onload: () => resolve(window[global]), onerror }));
  }));
}

const themeValue = (name) => getComputedStyle(page.root).getPropertyValue(`--st-${name}`).trim();

/** Buttons of which one is pressed. `off` gives the reason why one cannot be. */
function segments(label, names, chosen, choose, off = {}) {
  const button = ([value, name]) => {
    const attributes = { "aria-pressed": value === chosen, "aria-disabled": Boolean(off[value]), title: off[value] || null };
    return el("button", { ...attributes, onclick: () => off[value] || choose(value) }, name);
  };
  return el(".ms-segments", { role: "group", "aria-label": label }, Object.entries(names).map(button));
}

class Overview {
  root = el(".ms-overview");

  update(restyled) {
    const data = fed("overview");
    this.root.classList.toggle("stale", !data);
    if (!data) return;
    if (data !== this.data || restyled) this.draw((this.data = data));
    this.picture?.select(page.cursor.step);
  }

  draw({ view, drawing, noStory, subjects, chosen }) {
    const options = [...(chosen ? [] : [""]), ...subjects].map((name) => el("option", { value: name, selected: name === chosen ? "" : null }, name || "No verdict"));
    const onchange = ({ target }) => page.verdicts.choose(target.value);
    const whose = options.length > 1 && el("select", { "aria-label": "Whose story", title: "Whose verdict the picture follows", onchange }, options);
    const { switcher } = page.header;
    if (isNew(switcher, [view, noStory, subjects, chosen])) {
      fill(switcher, whose, segments("Picture", OVERVIEWS, view, (overview) => go({ overview }), { story: noStory }));
    }
    this.picture?.destroy?.();
    if (this.root.dataset.view !== view) fill(this.root);
    this.root.dataset.view = view;
    const describe = (step) => page.transcript.describe(step);
    if (view === "story") this.picture = drawStory(this.root, drawing, { onSelect: (step) => go({ step }), describe });
    else this.picture = drawing && new (view === "steps" ? Timeline : GraphPicture)(this.root, drawing);
  }
}
