// Draws the matrix. A pair is the blocks of sender and receiver, and then bytes and messages: the program's, and the collectives'.
const [canvas, choice, scale, reading] = ["matrix", "choice", "scale", "reading"].map(id => document.getElementById(id));
const blocks = Math.ceil(ranks / perBlock), margin = 56;
const cell = Math.min(80, Math.max(2, Math.floor(520 / blocks))), side = margin + blocks * cell + 2;
const byPlace = new Map(pairs.map(pair => [pair[0] * blocks + pair[1], pair]));
const colour = share => `hsl(${195 + 30 * share} 75% ${70 - 48 * share}%)`;

function amount(value, isCount) {
  if (isCount) return value.toLocaleString("en");
  const power = Math.floor(Math.log2(Math.max(value, 1)) / 10);
  return `${power ? (value / 1024 ** power).toFixed(1) : value} ${" KMGTPE"[power].trim()}${power ? "iB" : "B"}`;
}

function draw() {
  const isCount = choice.unit.value === "1", field = 2 + +choice.sender.value + isCount;
  const shown = pairs.filter(pair => pair[field] > 0);
  const most = shown.reduce((most, pair) => Math.max(most, pair[field]), 0);
  const least = shown.reduce((least, pair) => Math.min(least, pair[field]), most);
  // The scale spans a factor of 10 to 1,000: nearly equal pairs look alike, and one tiny message does not make all others so.
  const floor = Math.max(most / 1000, Math.min(least, most / 10));
  const share = value => Math.max(0, Math.log(value / floor) / Math.log(most / floor));
  const zoom = Math.ceil(devicePixelRatio), pen = canvas.getContext("2d"), gap = cell >= 12 ? 1 : 0;
  canvas.width = canvas.height = side * zoom;
  canvas.style.width = `${side}px`;
  pen.scale(zoom, zoom);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.textAlign = "center";
  pen.fillStyle = "#f3f5f7";
  pen.fillRect(margin, margin, blocks * cell, blocks * cell);
  for (const pair of shown) {
    const [y, x] = [margin + pair[0] * cell, margin + pair[1] * cell];
    pen.fillStyle = colour(share(pair[field]));
    pen.fillRect(x + gap, y + gap, cell - gap, cell - gap);
    pen.fillStyle = share(pair[field]) > 0.35 ? "#fff" : "#1c2128";
    if (cell >= 64) pen.fillText(amount(pair[field], isCount), x + cell / 2, y + cell / 2, cell - 4);
  }
  pen.fillStyle = "#57606a";
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((blocks > 24 ? 48 : 20) / cell)));
  for (let block = 0; block < blocks; block += step) {
    const at = margin + (block + 0.5) * cell;
    pen.fillText(block * perBlock, at, margin - 12);
    pen.fillText(block * perBlock, margin - 18, at, 32);
  }
  pen.fillText("to rank", margin + blocks * cell / 2, margin - 36);
  pen.rotate(-Math.PI / 2);
  pen.fillText("from rank", -margin - blocks * cell / 2, 10);

  const [low, ramp, high] = scale.children;
  scale.style.visibility = most ? "" : "hidden";
  [low.textContent, high.textContent] = [Math.ceil(floor), most].map(value => amount(value, isCount));
  if (least < floor) low.prepend("≤ ");
  ramp.style.background = `linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(colour)})`;
  reading.textContent = most ? "The scale is logarithmic. Point at a cell to read it." : "There were none.";
}

canvas.onmousemove = event => {
  const block = offset => Math.floor((offset * side / canvas.clientWidth - margin) / cell);
  const [from, to] = [event.offsetY, event.offsetX].map(block);
  if (Math.min(from, to) < 0 || Math.max(from, to) >= blocks) return;
  const name = block =>
    perBlock === 1 ? `rank ${block}` : `ranks ${block * perBlock}-${Math.min(ranks, (block + 1) * perBlock) - 1}`;
  const [bytes, messages] = byPlace.get(from * blocks + to)?.slice(2 + +choice.sender.value) ?? [0, 0];
  reading.textContent = `From ${name(from)} to ${name(to)}: ${amount(bytes)}; messages: ${amount(messages, true)}.`;
};
if (!pairs.some(pair => pair[3])) choice.sender.value = 2;
choice.onchange = draw;
draw();
