"use strict";

// Everything from the store enters the page through textContent or an attribute, never as markup.
const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function followPointer(plot) {
  const cursor = element("div", { className: "cursor" });
  const tip = element("div", { className: "tip" });
  let tips;
  plot.addEventListener("pointermove", (event) => {
    tips ??= JSON.parse(plot.dataset.tips);
    const box = plot.getBoundingClientRect();
    const distance = ([x]) => Math.abs(box.left + (x / 100) * box.width - event.clientX);
    const [x, text] = tips.reduce((best, next) => (distance(next) < distance(best) ? next : best));
    tip.textContent = text;
    plot.append(cursor, tip);
    const at = (x / 100) * box.width;
    const left = x < 50 ? at + 10 : at - 10 - tip.offsetWidth;
    cursor.style.left = `${x}%`;
    tip.style.left = `${Math.max(0, Math.min(left, box.width - tip.offsetWidth))}px`;
  });
  plot.addEventListener("pointerleave", () => {
    cursor.remove();
    tip.remove();
  });
}

const COLUMNS = "ABCDEFGHJKLMNOPQRSTUVWXYZ";
const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(2);

function drawBoard(size, step) {
  const edge = 0.6 + size / 20;
  const side = size - 1 + 2 * edge;
  const board = shape("svg", { viewBox: `${-edge} ${-edge} ${side} ${side}`, role: "img" });
  const at = (point) => ({ cx: point % size, cy: Math.floor(point / size) });
  const label = { "font-size": side / 32 };
  const margin = -(edge + 0.48) / 2;
  for (let i = 0; i < size; i++) {
    board.append(
      shape("line", { x1: 0, x2: size - 1, y1: i, y2: i }),
      shape("line", { y1: 0, y2: size - 1, x1: i, x2: i }),
      shape("text", { x: i, y: margin, ...label }, COLUMNS[i]),
      shape("text", { x: margin, y: i, ...label }, size - i),
    );
  }
  [...step.stones].forEach((stone, point) => {
    if (stone !== ".") board.append(shape("circle", { ...at(point), r: 0.46, class: stone }));
  });
  const heat = (step.heat ?? []).filter(([point]) => point < size * size);
  for (const [point, percent] of heat) {
    const { cx, cy } = at(point);
    const width = 0.8 * Math.cbrt(percent / 100);
    const square = { x: cx - width / 2, y: cy - width / 2, width, height: width, rx: width / 4 };
    board.append(shape("rect", { ...square, class: "heat" }));
    if (percent >= 10) board.append(shape("text", { x: cx, y: cy, class: "share" }, percent));
  }
  if (step.move < size * size) {
    board.append(shape("circle", { ...at(step.move), r: 0.48, class: "next" }));
  }
  return board;
}

function describeMove(game, step, index) {
  if (step.move === undefined) return `Final position: ${game.result}`;
  const { size } = game;
  const vertex = (point) =>
    point === size * size ? "pass" : COLUMNS[point % size] + (size - Math.floor(point / size));
  const colour = step.colour === 1 ? "Black" : "White";
  const likeliest = [...step.heat].sort((a, b) => b[1] - a[1]).slice(0, 3);
  const thoughts = likeliest.map(([point, percent]) => `${vertex(point)} ${percent}%`);
  if (step.value !== null) thoughts.push(`value for ${colour} ${signed(step.value)}`);
  const move = `Move ${index + 1} of ${game.length - 1}: ${colour} ${vertex(step.move)}`;
  return `${move}\n${thoughts.join(" · ")}`;
}

function drawView(step) {
  if (step.png === undefined) return element("pre", { textContent: step.text });
  return element("img", { src: `data:image/png;base64,${step.png}`, alt: "The environment" });
}

function describeStep(episode, step, index) {
  const earned = episode.steps.slice(0, index + 1).reduce((sum, { reward }) => sum + reward, 0);
  const facts = [
    ["action", step.action?.replace(/^action /, "") ?? null],
    ["reward", step.reward],
    ["return so far", Number(earned.toPrecision(5))],
  ].filter(([, value]) => value !== null);
  return `Step ${index + 1} of ${episode.steps.length}\n${facts.map((fact) => fact.join(" ")).join(" · ")}`;
}

function showReplay(replay) {
  const slider = byId("step");
  const isBoard = replay.kind === "board";
  let timer = null;

  function show(index) {
    slider.value = index;
    const now = slider.valueAsNumber;
    const step = replay.steps[now];
    byId("stage").replaceChildren(isBoard ? drawBoard(replay.size, step) : drawView(step));
    byId("commentary").textContent =
      step.comment ?? (isBoard ? describeMove : describeStep)(replay, step, now);
  }
  function pauseAt(index) {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
    show(index);
  }
  function advance() {
    const next = slider.valueAsNumber + 1;
    (next < Number(slider.max) ? show : pauseAt)(next);
  }

  slider.addEventListener("input", () => pauseAt(slider.valueAsNumber));
  byId("back").addEventListener("click", () => pauseAt(slider.valueAsNumber - 1));
  byId("forward").addEventListener("click", () => pauseAt(slider.valueAsNumber + 1));
  byId("play").addEventListener("click", () => {
    if (timer !== null) return pauseAt(slider.valueAsNumber);
    if (slider.value === slider.max) show(0);
    byId("play").textContent = "Pause";
    timer = setInterval(advance, replay.kind === "episode" ? 150 : 700);
  });
  show(0);
}

document.querySelectorAll(".plot").forEach(followPointer);
if (byId("replay")) showReplay(JSON.parse(byId("replay").textContent));
