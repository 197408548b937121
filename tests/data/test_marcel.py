import functools
import http.server
import os
import pickle
import socket
import threading
import zipfile

import numpy as np
import pytest
from support import archive, bde_archive, drugs_archive, kraken_archive, prepare

from schnetpack_egen import InputError
from schnetpack_egen.data import download
from schnetpack_egen.data.columns import read_columns
from schnetpack_egen.data.download import fetch_archive
from schnetpack_egen.data.graph_cache import graph_folder
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.graphs.spec import GraphSpec


def test_a_pickle_that_names_a_global_is_refused_unrun(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="names the global"):
        prepare(tmp_path, archive(tmp_path / "k.zip", {"Kraken.pickle": pickle.dumps(MakesAFolder())}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("member", ["../Kraken.pickle", "/Kraken.pickle", "a\\..\\..\\x", "C:/x"])
def test_a_member_outside_the_folder_is_refused(tmp_path, member):
    with pytest.raises(InputError, match="points outside"):
        prepare(tmp_path, archive(tmp_path / "k.zip", {member: "", "Kraken.pickle": pickle.dumps({})}))


def test_the_wrong_archive_is_named(tmp_path):
    with pytest.raises(InputError, match=r"not MARCEL's archive of drugs \(Drugs.sdf, Drugs.csv\)"):
        prepare(tmp_path, kraken_archive(tmp_path / "k.zip"), dataset="drugs")


def test_drugs_weights_are_boltzmann_factors_at_room_temperature(tmp_path):
    store = prepare(tmp_path, drugs_archive(tmp_path / "d.zip"), targets=("ip", "chi"))
    first, second = np.flatnonzero(store["molecule"] == store.ensemble_sizes.argmax())[:2]
    assert store.weights[second] / store.weights[first] == pytest.approx(np.exp(0.02 / 0.025693), rel=1e-4)
    assert store.molecule_labels[:, 1].tolist() == list(range(20))
    assert store["labels"][first, 0] != store["averaged"][first, 0]


def test_a_bde_sample_is_a_catalyst_and_its_complex(tmp_path):
    store = prepare(tmp_path, bde_archive(tmp_path / "b.zip"), targets=("binding_energy",))
    labels = dict(zip(store.ids, store.molecule_labels[:, 0], strict=True))
    assert (len(labels), labels["Ag_0.1"], labels["Ag_0.10"]) == (20, 0, 9)
    pairs = Protocol(store).draw(np.arange(20), np.random.default_rng(0)).structures.reshape(20, 2)
    assert (store["part"][pairs] == [0, 1]).all()
    assert (store["molecule"][pairs] == np.arange(20)[:, None]).all()


def test_download_from_a_local_stand_in(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = kraken_archive(tmp_path / "served.zip")
    (tmp_path / "quota.html").write_text("<html>Too many users</html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for page in ("missing.zip", "quota.html"):
                with pytest.raises(
                    InputError, match=f"Download it from {url}/{page} .*save it as .*data/Kraken.zip"
                ):
                    fetch_archive("kraken", tmp_path / "data", f"{url}/{page}")
            assert (
                fetch_archive("kraken", tmp_path / "data", f"{url}/served.zip").read_bytes()
                == served.read_bytes()
            )
            assert fetch_archive(
                "kraken", tmp_path / "data", f"{url}/missing.zip"
            ).exists()  # no second download
        finally:
            server.shutdown()
    assert "differs from the reported checksum" in caplog.text


def test_a_silent_server_ends_the_download(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InputError, match="timed out"):
        fetch_archive("kraken", tmp_path, f"http://127.0.0.1:{server.getsockname()[1]}/k.zip")


@pytest.mark.parametrize(
    "header", ["Name\tBinding Energy (kcal/mol)", " Name     BindingEnergy( kcal / mol )"]
)
def test_bdes_header_with_any_spacing(tmp_path, header):
    with zipfile.ZipFile(bde_archive(tmp_path / "b.zip")) as original:
        members = {name: original.read(name).decode() for name in original.namelist()}
    members["BDE.txt"] = header + "\r\n" + members["BDE.txt"].partition("\n")[2]
    store = prepare(tmp_path, archive(tmp_path / "spaced.zip", members), targets=("binding_energy",))
    assert store.molecule_labels[:, 0].tolist() == list(range(20))


def test_real_kraken(tmp_path, real_data):
    store = prepare(tmp_path, real_data / "Kraken.zip", targets=("sterimol_B5", "sterimol_L"), units={})
    assert (len(store.ids), len(store)) == (1543, 20849)
    averaged = np.bincount(store["molecule"], store.weights * store["labels"][:, 1])
    np.testing.assert_allclose(averaged, store.molecule_labels[:, 1])
    joined, bonded = (
        read_columns(graph_folder(store, GraphSpec(join_fragments=join))) for join in (True, False)
    )
    assert (joined["n_edges"] == bonded["n_edges"]).all()  # covalent radii connect every conformer
