// Turns running totals into rates, and draws them as stacked areas.

/**
 * @typedef {import("./api.js").Counts} Counts
 * @typedef {{allowed: number, excused: number, elsewhere: number, refused: number}} Rates
 */

const SVG = "http://www.w3.org/2000/svg";
export const SPAN_MS = 120_000;
/** Evens out callers that send in bursts. */
const SMOOTH_OVER_MS = 3_000;
/** From the bottom up. */
const LAYERS = /** @type {const} */ (["allowed", "excused", "elsewhere", "refused"]);

export const newChart = () => document.createElementNS(SVG, "svg");

export class Timeline {
  /** @type {{time: number, totals: Rates}[]} */
  #samples = [];
  /** @type {{time: number, rates: Rates}[]} */
  #points = [];

  /**
   * @param {number} time On the server's clock, in milliseconds.
   * @param {Counts} counts
   * @param {number} elsewhere Those of `counts` that passed, in requests that another limit refused.
   */
  add(time, { ok, over_limit, shadow, lifted = 0 }, elsewhere = 0) {
    const totals = { allowed: ok, excused: shadow + lifted, elsewhere, refused: over_limit };
    const last = this.#samples.at(-1);
    if (last && (time < last.time || LAYERS.some((layer) => totals[layer] < last.totals[layer]))) {
      // The server restarted, so the old totals say nothing about the new ones.
      this.#samples = [];
      this.#points = [];
    }
    while (this.#samples.length > 1 && this.#samples[1].time <= time - SMOOTH_OVER_MS) {
      this.#samples.shift();
    }
    const [from] = this.#samples;
    if (from && from.time < time) {
      const rates = { ...totals };
      for (const layer of LAYERS) {
        rates[layer] = ((totals[layer] - from.totals[layer]) * 1000) / (time - from.time);
      }
      const passed = Math.max(0, rates.allowed + rates.excused - rates.elsewhere);
      rates.excused = Math.min(rates.excused, passed);
      rates.allowed = passed - rates.excused;
      // After a pause, the average stands for the whole gap.
      if (!last || !this.#points.length || time - last.time > SMOOTH_OVER_MS) {
        this.#points.push({ time: last?.time ?? time, rates });
      }
      this.#points.push({ time, rates });
    }
    this.#samples.push({ time, totals });
    while (this.#points.length > 1 && this.#points[1].time < time - SPAN_MS) this.#points.shift();
  }

  /** Per second; undefined until there are two samples. */
  get rates() {
    return this.#points.at(-1)?.rates;
  }

  get time() {
    return this.#samples.at(-1)?.time ?? 0;
  }

  /**
   * @param {SVGSVGElement} chart
   * @returns {number} The rate at the chart's top edge.
   */
  draw(chart) {
    const height = (/** @type {Rates} */ rates, /** @type {number} */ layers) =>
      LAYERS.slice(0, layers).reduce((sum, layer) => sum + rates[layer], 0);
    const top = roundUp(Math.max(1, ...this.#points.map(({ rates }) => height(rates, LAYERS.length))));
    const edge = (/** @type {number} */ layers) =>
      this.#points.map(({ time, rates }) => {
        const [x, y] = [1 - (this.time - time) / SPAN_MS, 1 - height(rates, layers) / top];
        return `${(x * 1000).toFixed(1)},${(y * 1000).toFixed(1)}`;
      });
    const areas = LAYERS.map((layer, below) => {
      const area = document.createElementNS(SVG, "path");
      area.setAttribute("class", layer);
      if (this.rates) area.setAttribute("d", `M${edge(below + 1)},${edge(below).reverse()}Z`);
      return area;
    });
    chart.setAttribute("viewBox", "0 0 1000 1000");
    chart.setAttribute("preserveAspectRatio", "none");
    chart.replaceChildren(...areas);
    return top;
  }
}

/**
 * The next round number whose half is round too.
 * @param {number} amount
 */
function roundUp(amount) {
  const magnitude = 10 ** Math.floor(Math.log10(amount));
  return magnitude * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * magnitude >= amount) ?? 10);
}
