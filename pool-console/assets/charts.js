// <pool-chart>: a uPlot chart that follows its size and the colour scheme.
//
// Its `chart` is { x, xLabel, yLabel, series: [{ name, colour, values, dashed, fill }], bars, whole }.

import { h, patch } from './dom.js';

const scheme = matchMedia('(prefers-color-scheme: dark)');
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));

class Chart extends HTMLElement {
  #chart;
  #plot;
  #legend = h('div.legend');
  #observer = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
  #rebuild = () => {
    this.#plot?.destroy();
    this.replaceChildren(this.#legend);
    this.#plot = new uPlot(this.#options(), this.#data(), this);
    this.#showLegend();
  };

  get chart() {
    return this.#chart;
  }

  set chart(chart) {
    this.#chart = chart;
    this.#plot?.setData(this.#data());
    this.#showLegend();
  }

  connectedCallback() {
    this.#rebuild();
    this.#observer.observe(this);
    scheme.addEventListener('change', this.#rebuild);
  }

  disconnectedCallback() {
    this.#observer.disconnect();
    scheme.removeEventListener('change', this.#rebuild);
    this.#plot.destroy();
    this.#plot = undefined;
  }

  #size() {
    return { width: this.clientWidth, height: this.clientHeight };
  }

  #data() {
    return [this.#chart.x, ...this.#chart.series.map((series) => series.values)];
  }

  /** The values under the pointer, or else the latest. */
  #showLegend() {
    const { x, series, xLabel, yLabel, bars } = this.#chart;
    const place = this.#plot?.cursor.idx;
    const items = series.map(({ name, colour, values }) => {
      const value = place == null ? values.at(-1) : values[place];
      const shown = (place != null || !bars) && h('b', yLabel(value));
      return h('span', h('i.dot', { style: `--tone: var(--${colour})` }), name, shown);
    });
    patch(this.#legend, place == null ? items : [h('span', xLabel(x[place])), ...items]);
  }

  #options() {
    const style = getComputedStyle(this);
    const colourOf = (name) => style.getPropertyValue(`--${name}`).trim();
    const axis = { stroke: colourOf('muted'), font: `11px ${style.fontFamily}`, ticks: { show: false } };
    const { series, bars, whole } = this.#chart;
    const xRange = (_, least, most) => this.#chart.xRange ?? [least - 0.5, most + 0.5];
    const yRange = (_, __, most) => [0, Math.max((most || 1) * 1.12, whole ? 2 : 0)];
    const labels = (name) => (_, ticks) => ticks.map((tick) => this.#chart[name](tick));
    return {
      ...this.#size(),
      padding: [8, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: !bars }, sync: { key: 'time' } },
      hooks: { setCursor: [() => this.#showLegend()] },
      scales: { x: { time: !bars, range: xRange }, y: { range: yRange } },
      axes: [
        { ...axis, size: 26, space: 84, grid: { show: false }, values: labels('xLabel'), ...(bars && { incrs: WHOLE_STEPS }) },
        { ...axis, size: 56, space: 30, grid: { stroke: colourOf('line'), width: 1 }, values: labels('yLabel'), ...(whole && { incrs: WHOLE_STEPS }) },
      ],
      series: [{}, ...series.map(({ colour, dashed, fill }) => ({
        stroke: colourOf(colour),
        width: bars ? 0 : dashed ? 1 : 1.75,
        dash: dashed && [4, 4],
        fill: bars ? colourOf(colour) : fill && `${colourOf(colour)}22`,
        points: { show: false },
        ...(bars && { paths: uPlot.paths.bars({ size: [0.8, 48], radius: 0.1 }) }),
      }))],
    };
  }
}

customElements.define('pool-chart', Chart);

export const chartCard = (title, chart) =>
  h('section.card.chart', h('h2', title), h('pool-chart', { chart, role: 'group', 'aria-label': `Chart: ${title}` }));
