"""The part of the `typesense` client that the dataset's servers use, answered by BM25 in this process."""

import re
import sqlite3
import sys
from collections.abc import Mapping
from contextlib import closing
from types import ModuleType, SimpleNamespace
from typing import Any

Document = dict[str, Any]


class TypesenseClientError(Exception): ...


class ObjectNotFound(TypesenseClientError): ...


class ObjectAlreadyExists(TypesenseClientError): ...


class ServiceUnavailable(TypesenseClientError): ...


_stored: dict[str, list[Document]] = {}


class Collection:
    def __init__(self, name: str) -> None:
        self.name = name
        self.documents = SimpleNamespace(create=self._add, search=self._search)

    def retrieve(self) -> dict[str, Any]:
        return {"name": self.name, "num_documents": len(_documents(self.name))}

    def delete(self) -> dict[str, Any]:
        summary = self.retrieve()
        del _stored[self.name]
        return summary

    def _add(self, document: Document) -> Document:
        _documents(self.name).append(document)
        return document

    def _search(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return search(_documents(self.name), parameters)


class Collections:
    def __getitem__(self, name: str) -> Collection:
        return Collection(name)

    def create(self, schema: dict[str, Any]) -> dict[str, Any]:
        if schema["name"] in _stored:
            raise ObjectAlreadyExists(schema["name"])
        _stored[schema["name"]] = []
        return schema


class SearchClient:
    def __init__(self, config: object) -> None:
        self.collections = Collections()
        self.multi_search = SimpleNamespace(perform=self._perform)

    def _perform(self, body: Mapping[str, Any], common: Mapping[str, Any] | None = None) -> dict[str, Any]:
        searches = [{**(common or {}), **own} for own in body["searches"]]
        return {"results": [search(_documents(parameters["collection"]), parameters) for parameters in searches]}


def _documents(name: str) -> list[Document]:
    if name not in _stored:
        raise ObjectNotFound(name)
    return _stored[name]


def search(documents: list[Document], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A query on `embedding` ranks every document, as a vector search does, with a distance that follows BM25."""
    query = parameters["q"]
    fields = [field.strip() for field in parameters.get("query_by", "text").split(",")]
    condition = parameters.get("filter_by")
    if condition:
        if "&&" in condition or not all(":=" in part for part in condition.split("||")):
            raise TypesenseClientError(f"the embedded search cannot filter by {condition!r}")
        wanted = [part.split(":=", 1) for part in condition.split("||")]
        documents = [d for d in documents if any(str(d.get(key.strip())) == value.strip() for key, value in wanted)]
    scores = _scores([" ".join(str(d.get(field, "")) for field in fields) for d in documents], query)
    hits = [
        {"document": documents[number], "text_match": round(scores.get(number, 0) * 1e6)}
        | ({"vector_distance": 1 / (1 + scores.get(number, 0))} if "embedding" in fields else {})
        for number in sorted(range(len(documents)), key=lambda number: -scores.get(number, 0))
        if number in scores or "embedding" in fields or query == "*"
    ]
    page = int(parameters.get("per_page", 10))
    field = parameters.get("group_by")
    if not field:
        return {"found": len(hits), "hits": hits[:page]}
    groups: dict[Any, list[Any]] = {}
    for hit in hits:
        document: Any = hit["document"]
        groups.setdefault(document.get(field), []).append(hit)
    limit = int(parameters.get("group_limit", 3))
    grouped = [{"group_key": [key], "hits": members[:limit]} for key, members in groups.items()]
    return {"found": len(grouped), "grouped_hits": grouped[:page]}


def _scores(texts: list[str], query: str) -> dict[int, float]:
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))[:200]
    if not words:
        return {}
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("create virtual table texts using fts5(body, tokenize = 'porter unicode61')")
        index.executemany("insert into texts (rowid, body) values (?, ?)", enumerate(texts))
        terms = " OR ".join(f'"{word}"' for word in words)
        return dict(index.execute("select rowid, -bm25(texts) from texts where texts match ?", [terms]))


def stand_in_for_typesense() -> None:
    errors = (TypesenseClientError, ObjectNotFound, ObjectAlreadyExists, ServiceUnavailable)
    package = ModuleType("typesense")
    exceptions = ModuleType("typesense.exceptions")
    vars(exceptions).update({error.__name__: error for error in errors})
    vars(package).update(Client=SearchClient, exceptions=exceptions)
    sys.modules.update({module.__name__: module for module in (package, exceptions)})
