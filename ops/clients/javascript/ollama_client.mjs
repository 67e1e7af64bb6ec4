// Ollama's JavaScript client against Baton. It prints what each call gave, as one JSON object.
// Usage: node ollama_client.mjs HOST CHAT_MODEL EMBEDDING_MODEL, with any key in BATON_API_KEY.
import { Ollama } from "ollama";

const [host, model, embedder] = process.argv.slice(2);
const key = process.env.BATON_API_KEY;
const ollama = new Ollama({ host, headers: key ? { Authorization: `Bearer ${key}` } : {} });
const options = { temperature: 0, num_predict: 32 };
const question = "What is the capital of France?";
const messages = [{ role: "user", content: question }];
const schema = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const tools = [
  { type: "function", function: { name: "get_weather", description: "Get a city's weather", parameters: schema } },
];

async function gathered(stream) {
  const parts = [];
  for await (const part of await stream) parts.push(part);
  return parts;
}

// A small model calls a tool only once it has seen some calls.
const shown = Object.entries({ Oslo: "Rain", Rome: "Sun" }).flatMap(([city, sky]) => [
  { role: "user", content: `What is the weather in ${city}?` },
  { role: "assistant", content: "", tool_calls: [{ function: { name: "get_weather", arguments: { city } } }] },
  { role: "tool", tool_name: "get_weather", content: sky },
  { role: "assistant", content: `${sky} in ${city}.` },
]);
shown.push({ role: "user", content: "What is the weather in Paris?" });

const results = {
  version: await ollama.version(),
  list: await ollama.list(),
  ps: await ollama.ps(),
  show: await ollama.show({ model }),
  chat: await ollama.chat({ model, messages, options }),
  stream: await gathered(ollama.chat({ model, messages, options, stream: true })),
  generate: await ollama.generate({ model, prompt: question, options }),
  typed: await ollama.chat({ model, messages, options, format: { ...schema, additionalProperties: false } }),
  call: await ollama.chat({ model, messages: shown, tools, options: { ...options, num_predict: 64 } }),
  embed: await ollama.embed({ model: embedder, input: [question, "Paris"] }),
  embeddings: await ollama.embeddings({ model: embedder, prompt: question }),
  missing: await ollama
    .chat({ model: "no-such-model", messages })
    .catch((error) => ({ status: error.status_code, error: error.message })),
};
console.log(JSON.stringify(results));
