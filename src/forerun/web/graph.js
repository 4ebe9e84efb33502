// Cards and edges as an ECharts custom series, on two hidden axes that ECharts pans and zooms.
import { echarts } from "nicegui-echart";

const LARGEST = 2;
const LEGIBLE = 0.3;
const COMFORTABLE = 0.7;
const FEW = 10;
const PADDING = 44;

// Runs straight through each layer, and curves between layers.
function route(from, edge, [width, height], isDownward) {
  const start = isDownward ? [from.x + width / 2, from.y + height] : [from.x + width, from.y + height / 2];
  const pieces = edge.points.map(([toX, toY], at) => {
    const [x, y] = edge.points[at - 1] ?? start;
    const [midX, midY] = [(x + toX) / 2, (y + toY) / 2];
    if (x === toX || y === toY) return `L${toX} ${toY}`;
    return `C${isDownward ? [x, midY, toX, midY] : [midX, y, midX, toY]},${toX},${toY}`;
  });
  return `M${start}${pieces.join("")}${isDownward ? "m-3.5 -5l3.5 5l3.5 -5" : "m-5 -3.5l5 3.5l-5 3.5"}`;
}

function bounds(cards, [width, height]) {
  const [xs, ys] = [cards.map((card) => card.x), cards.map((card) => card.y)];
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  const [wide, tall] = [Math.max(...xs) + width - left, Math.max(...ys) + height - top];
  return { x: left + wide / 2, y: top + tall / 2, wide, tall };
}

export default {
  template: `
    <div tabindex="0" role="application" @keydown="walk">
      <div ref="canvas" class="graph-canvas"></div>
      <div class="graph-tools">
        <button aria-label="Zoom in" title="Zoom in (+)" @click="zoom(1.5)">+</button>
        <button aria-label="Zoom out" title="Zoom out (-)" @click="zoom(1 / 1.5)">−</button>
        <button title="Show all (0)" @click="fit(cards)">Fit</button>
      </div>
    </div>`,
  props: { drawing: String, selected: String, marked: Array },
  emits: ["pick"],
  watch: {
    drawing() {
      this.load();
    },
    selected() {
      this.reveal();
    },
    marked(now, before) {
      if (String(now) !== String(before)) this.showMarked();
    },
  },
  mounted() {
    this.cards = [];
    this.chart = echarts.init(this.$refs.canvas, null, { renderer: "svg" });
    this.chart.on("click", (event) => event.seriesId === "cards" && this.$emit("pick", this.cards[event.dataIndex].id));
    this.chart.on("datazoom", (event) => this.follow(event.batch));
    this.watchers = [new ResizeObserver(() => this.resize()), new MutationObserver(() => this.draw())];
    this.watchers[0].observe(this.$el);
    this.watchers[1].observe(document.body, { attributeFilter: ["class"] });
    this.load();
  },
  beforeUnmount() {
    this.watchers.forEach((watcher) => watcher.disconnect());
    this.chart.dispose();
  },
  methods: {
    load() {
      const before = this.cards.map((card) => [card.id, card.x, card.y]).join();
      Object.assign(this, JSON.parse(this.drawing || '{"cards": [], "edges": [], "size": [0, 0]}'));
      for (const edge of this.edges) edge.path = route(this.cards[edge.from], edge, this.size, this.isDownward);
      if (this.cards.map((card) => [card.id, card.x, card.y]).join() === before) return this.draw();
      this.chart.clear();
      this.start();
    },
    start() {
      this.isMoved = false;
      this.eye = this.fitting(this.cards);
      if (this.eye?.scale < LEGIBLE) {
        this.lookAt(this.cards.reduce(this.earlier), COMFORTABLE);
        if (this.cards.filter(this.isInSight).length < FEW) this.eye = this.fitting(this.cards);
      }
      if (this.marked?.length) this.showMarked();
      this.reveal();
    },
    earlier(one, other) {
      const [along, across] = this.isDownward ? "yx" : "xy";
      return (other[along] - one[along] || other[across] - one[across]) < 0 ? other : one;
    },
    // The card comes as near to the middle as it can, while the graph still fills the window.
    lookAt(card, scale) {
      const [whole, wanted] = [bounds(this.cards, this.size), bounds([card], this.size)];
      const within = (name, length, pixels) => {
        const play = Math.max(0, length / 2 - (pixels / 2 - PADDING) / scale);
        return Math.min(whole[name] + play, Math.max(whole[name] - play, wanted[name]));
      };
      this.eye = { x: within("x", whole.wide, this.chart.getWidth()), y: within("y", whole.tall, this.chart.getHeight()), scale };
    },
    resize() {
      const [width, height] = [this.$el.clientWidth, this.$el.clientHeight];
      if (width === this.chart.getWidth() && height === this.chart.getHeight()) return;
      this.chart.resize();
      this.isMoved ? this.reveal() : this.start();
    },
    fitting(cards) {
      if (!cards.length || !this.chart.getWidth() || !this.chart.getHeight()) return null;
      const { x, y, wide, tall } = bounds(cards, this.size);
      const room = (pixels) => Math.max(pixels - 2 * PADDING, pixels / 2);
      return { x, y, scale: Math.min(1.1, room(this.chart.getWidth()) / wide, room(this.chart.getHeight()) / tall) };
    },
    fit(cards) {
      this.eye = this.fitting(cards) ?? this.eye;
      this.draw();
    },
    showMarked() {
      const cards = this.cards.filter((card) => this.marked?.includes(card.id));
      if (cards.every(this.isInSight)) return this.draw();
      this.eye = this.fitting(cards);
      // Cards that lie too far apart to be read together are entered at the chosen one, or at the first.
      const chosen = cards.find((card) => card.id === this.selected);
      if (this.eye.scale < (chosen ? 1.5 : 1) * LEGIBLE && (chosen || this.isDownward)) this.lookAt(chosen ?? cards.reduce(this.earlier), COMFORTABLE);
      this.draw();
    },
    isInSight(card) {
      if (!this.eye) return true;
      const { x, y, scale } = this.eye;
      const [width, height] = this.size;
      const fits = (start, length, middle, room) => Math.abs(start + length / 2 - middle) + length / 2 <= room / 2 / scale;
      const isLegible = scale >= 1.5 * LEGIBLE;
      return isLegible && fits(card.x, width, x, this.chart.getWidth()) && fits(card.y, height, y, this.chart.getHeight());
    },
    reveal() {
      const card = this.cards.find((each) => each.id === this.selected);
      if (card && !this.isInSight(card)) this.lookAt(card, Math.max(this.eye.scale, 0.85));
      this.draw();
    },
    zoom(factor) {
      if (!this.eye) return;
      this.isMoved = true;
      this.eye.scale = Math.min(LARGEST, Math.max(this.least, this.eye.scale * factor));
      this.draw();
    },
    follow(batch) {
      this.isMoved = true;
      for (const { dataZoomId: axis, start, end } of batch) {
        const [low, high] = this.world[axis];
        this.eye[axis] = low + ((high - low) * (start + end)) / 200;
        this.eye.scale = (this.least * 100) / (end - start);
      }
    },
    walk(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const at = this.cards.findIndex((card) => card.id === this.selected);
      const here = this.cards[at];
      const [along, across] = this.isDownward ? "yx" : "xy";
      const pick = (wanted) => {
        const distance = (card) => Math.abs(card[across] - here[across]);
        const [nearest] = this.cards.filter(wanted).sort((a, b) => distance(a) - distance(b));
        if (nearest) this.$emit("pick", nearest.id);
      };
      const [back, on, before, after] = this.isDownward ? ["Up", "Down", "Left", "Right"] : ["Left", "Right", "Up", "Down"];
      const moves = {
        [`Arrow${back}`]: () => pick((_, each) => here.inputs.includes(each)),
        [`Arrow${on}`]: () => pick((card) => card.inputs.includes(at)),
        [`Arrow${before}`]: () => pick((card) => card[along] === here[along] && card[across] < here[across]),
        [`Arrow${after}`]: () => pick((card) => card[along] === here[along] && card[across] > here[across]),
      };
      const views = { "+": () => this.zoom(1.5), "-": () => this.zoom(1 / 1.5), 0: () => this.fit(this.cards) };
      if (event.key in views) views[event.key]();
      else if (!(event.key in moves) || !this.cards.length) return;
      else here ? moves[event.key]() : this.$emit("pick", this.cards[0].id);
      event.preventDefault();
    },
    // Both axes span the same number of screens, so that they zoom alike and stop together.
    axis(name, pixels, middle) {
      const [min, max] = (this.world[name] = [middle - pixels / 2 / this.least, middle + pixels / 2 / this.least]);
      const half = pixels / 2 / this.eye.scale;
      const percent = (value) => (100 * (value - min)) / (max - min);
      const [start, end] = [percent(this.eye[name] - half), percent(this.eye[name] + half)];
      const minSpan = (100 * this.least) / LARGEST;
      const zoom = { type: "inside", id: name, [`${name}AxisIndex`]: 0, filterMode: "none", throttle: 20 };
      return [{ type: "value", show: false, min, max, inverse: name === "y" }, { ...zoom, start, end, minSpan }];
    },
    draw() {
      const whole = this.fitting(this.cards);
      if (!whole || !this.eye) return;
      const style = getComputedStyle(this.$el);
      const colours = {};
      this.colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`).trim());
      this.font = style.fontFamily;
      this.lit = this.marked && new Set(this.marked);
      [this.least, this.world] = [whole.scale / 3, {}];
      const [xAxis, xZoom] = this.axis("x", this.chart.getWidth(), whole.x);
      const [yAxis, yZoom] = this.axis("y", this.chart.getHeight(), whole.y);
      const paths = ["", "", ""];
      for (const edge of this.edges) {
        const ends = [edge.from, edge.to].map((at) => this.cards[at].id);
        const isLit = !this.lit || ends.every((id) => this.lit.has(id));
        paths[!isLit ? 0 : ends.includes(this.selected) ? 2 : 1] += edge.path;
      }
      const series = { type: "custom", progressive: 0, emphasis: { disabled: true } };
      this.chart.setOption({
        animation: false,
        grid: { left: 0, right: 0, top: 0, bottom: 0 },
        tooltip: { confine: true, className: "tip", formatter: ({ dataIndex }) => this.tip(dataIndex) },
        xAxis,
        yAxis,
        dataZoom: [xZoom, yZoom],
        series: [
          { ...series, id: "edges", silent: true, data: paths.map(() => [0, 0]), renderItem: (item, api) => this.lines(paths, item.dataIndex, api) },
          { ...series, id: "cards", data: this.cards.map((card) => [card.x, card.y]), renderItem: (item, api) => this.card(this.cards[item.dataIndex], api) },
        ],
      });
    },
    tip(at) {
      const { title, subtitle, tip } = this.cards[at];
      return Object.assign(document.createElement("div"), { textContent: `${title}\n${tip || subtitle}` });
    },
    placed(api, left, top) {
      const [x, y] = api.coord([left, top]);
      const scale = api.size([1, 1])[0];
      return { x, y, scaleX: scale, scaleY: scale };
    },
    lines(paths, rank, api) {
      if (!paths[rank]) return null;
      const place = this.placed(api, 0, 0);
      const stroke = this.colour(rank === 2 ? "accent" : "edge");
      const lineWidth = Math.max(rank === 2 ? 2 : 1.2, 0.5 / place.scaleX);
      const style = { fill: "none", stroke, lineWidth, opacity: rank ? 1 : 0.3 };
      return { type: "path", ...place, shape: { pathData: paths[rank] }, style };
    },
    card(card, api) {
      const [[width, height], place, colour] = [this.size, this.placed(api, card.x, card.y), this.colour];
      const scale = place.scaleX;
      if (place.x > api.getWidth() || place.y > api.getHeight()) return null;
      if (place.x + width * scale < 0 || place.y + height * scale < 0) return null;
      const isLit = this.lit?.has(card.id);
      const isOutlined = isLit || card.id === this.selected;
      const opacity = this.lit && !isOutlined ? 0.5 : 1;
      const rect = (shape, style) => ({ type: "rect", cursor: "pointer", shape, style: { opacity, ...style } });
      const text = (y, words, font, fill) => ({
        type: "text",
        silent: true,
        x: 13,
        y,
        style: { text: words, font: `${font} ${this.font}`, fill, opacity, width: width - 32, overflow: "truncate" },
      });
      const tone = card.tone !== "plain" && colour(card.tone);
      if (scale < LEGIBLE) {
        const fill = isOutlined ? colour("accent") : card.tone === "good" || !tone ? colour(card.kind) : tone;
        return { type: "group", $mergeChildren: false, ...place, children: [rect({ x: 0, y: 0, width, height, r: 7 }, { fill, stroke: "none" })] };
      }
      const stroke = colour(isOutlined ? "accent" : "edge");
      const fill = colour(card.id === this.selected ? "accent-wash" : "surface");
      const lines = [
        [card.title, "600 13px", colour("text")],
        [card.subtitle, "11px", colour(card.note ? "text" : "muted")],
        [card.note, "11px", colour("muted")],
      ].filter(([words]) => words);
      const children = [
        rect({ x: 0, y: 0, width, height, r: 7 }, { fill, stroke, lineWidth: isOutlined ? 2 : 1, opacity: 1, strokeOpacity: opacity }),
        rect({ x: 0, y: 0, width: 5, height, r: [7, 0, 0, 7] }, { fill: colour(card.kind) }),
        rect({ x: width - 15, y: 10, width: 8, height: 8, r: 4 }, { fill: tone || "none" }),
        ...lines.map(([words, font, fill], at) => text((height - 16 * lines.length) / 2 + 16 * at + 4, words, font, fill)),
      ];
      return { type: "group", $mergeChildren: false, ...place, children };
    },
  },
};
