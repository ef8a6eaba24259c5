"""Downloading a category, from a local server that holds the synthetic shop in Amazon's layout."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from recnb.core.errors import InputError
from recnb.rec.config import RecConfig
from recnb.rec.data import prepare
from recnb.rec.datasets.shop import synthetic_shop

RATINGS, METADATA = "/benchmark/5core/rating_only/Hobbies.csv.gz", "/raw/meta_categories/meta_Hobbies.jsonl.gz"


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        body = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(self.server.damage(body) if self.path == METADATA else body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    ratings, items = (table.rename(columns={"item_id": "parent_asin"}) for table in synthetic_shop())
    texts = {
        RATINGS: ratings.assign(timestamp=ratings.timestamp * 1000).to_csv(index=False),
        METADATA: items.assign(price=9.99).to_json(orient="records", lines=True),
    }
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        server.files = {path: gzip.compress(text.encode()) for path, text in texts.items()}
        server.asked, server.damage = [], bytes
        monkeypatch.setenv("RECNB_AMAZON_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("RECNB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_category_alone_is_downloaded_once(server):
    config = RecConfig(dataset_category="Hobbies")
    assert config.preset != "demo" and prepare(config).fingerprint() == prepare(RecConfig(preset="test")).fingerprint()
    filtered = prepare(config.changed(paper_filters=True))
    assert filtered.notes["events outside the paper's dates or the k-core (dropped)"] > 0
    assert server.asked == [RATINGS, METADATA]


@pytest.mark.parametrize("damage", [lambda body: body[:100], lambda body: b"", lambda body: b"<" * len(body)])
def test_half_a_file_is_not_kept(server, tmp_path, damage):
    server.damage = damage
    with pytest.raises(InputError, match="Could not download"):
        prepare(RecConfig(dataset_category="Hobbies"))
    assert not list(tmp_path.rglob("*.jsonl.gz"))
    server.damage = bytes
    assert len(prepare(RecConfig(dataset_category="Hobbies")).items) == 120


def test_an_unknown_category_is_named_and_given_data_downloads_nothing(server, tmp_path):
    synthetic_shop()[0].to_csv(tmp_path / "ratings.csv")
    prepare(RecConfig(dataset_category="Hobbies", interactions=tmp_path / "ratings.csv"))
    assert not server.asked
    with pytest.raises(InputError, match="Hobies.*spelt"):
        prepare(RecConfig(dataset_category="Hobies"))
