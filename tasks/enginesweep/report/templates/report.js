// Unpacks plotly.js, and draws each chart from the JSON inside it.
(async () => {
  const packed = Uint8Array.from(atob(document.getElementById("plotly").text), (c) => c.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const script = document.createElement("script");
  script.text = await new Response(stream).text();
  document.head.append(script);

  // The charts are made for a light page. These of their colours would not show on a dark one.
  const inDark = { "#1c2530": "#e4e9f0", "#e8ebef": "#2b3648", "#c62828": "#ff7b72" };
  const dark = matchMedia("screen and (prefers-color-scheme: dark)");
  const recolour = (key, value) => (dark.matches && /color$/.test(key) && inDark[value]) || value;
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  const charts = [...document.querySelectorAll(".chart")].map((chart) => [chart, chart.firstElementChild.text]);
  async function draw() {
    for (const [chart, json] of charts) {
      const { data, layout } = JSON.parse(json, recolour);
      await Plotly.react(chart, data, layout, config);
      await new Promise((resolve) => setTimeout(resolve)); // Lets the page scroll meanwhile.
    }
  }
  dark.addEventListener("change", draw);
  await draw();
  document.body.dataset.drawn = "";
})();
