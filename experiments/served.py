"""Whether a server's greedy replies are those of `bpg sample --temperature=0`.

python -m experiments.served SAMPLES.jsonl URL MODEL_NAME MAX_TOKENS

Only the temperature is sent, so a penalty or template of the server's own would show.
"""

import sys

import openai

from bpg_jax.data.reading import read_replies


def main(samples: str, url: str, name: str, max_tokens: str) -> None:
    client, records, same = openai.OpenAI(base_url=url, api_key="none"), read_replies(samples), 0
    for record in records:
        messages: list = [message.as_dict() for message in record.prompt]
        answer = client.chat.completions.create(
            model=name, messages=messages, temperature=0, max_tokens=int(max_tokens)
        )
        served, sampled = answer.choices[0].message.content or "", record.completion or ""
        if served.strip() == sampled.strip():
            same += 1
        else:
            print(f"{record.place}\n  sampled: {sampled!r}\n  served:  {served!r}")
    print(f"{same} of {len(records)} replies are the same.")


if __name__ == "__main__":
    main(*sys.argv[1:])
