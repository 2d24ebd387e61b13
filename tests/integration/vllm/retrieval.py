"""Run in an environment of its own: what sentence-transformers computes, and what LangChain gets."""

import json
import sys

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from sentence_transformers import SentenceTransformer

given = json.load(sys.stdin)
endpoint = {"base_url": given["url"] + "/v1", "api_key": given["key"]}
embeddings = OpenAIEmbeddings(model="embed", check_embedding_ctx_length=False, **endpoint)
(found,) = InMemoryVectorStore.from_texts(given["texts"], embeddings).similarity_search(given["query"], k=1)
chat = ChatOpenAI(model="chat", temperature=0, max_tokens=16, **endpoint)
prompt = f"{found.page_content}\n{given['query']}"
answer = {
    "found": found.page_content,
    "plain": chat.invoke(prompt).content,
    "streamed": "".join(chunk.content for chunk in chat.stream(prompt)),
    "own": SentenceTransformer(given["model"], device="cpu").encode(given["texts"]).tolist(),
}
print(json.dumps(answer))
