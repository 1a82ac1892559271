import time

import pytest

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.host.processes.ports import free_port
from enginesweep.host.prometheus import Prometheus
from support.prometheus import prometheus

pytestmark = pytest.mark.services
NOW = int(time.time()) - 60


@pytest.fixture(scope="module")
def address():
    with prometheus([("load", {"pod": "a"}, [(NOW - 20, 0), (NOW - 10, 1), (NOW, 2)])]) as address:
        yield address


def test_it_reads_instants_ranges_and_scalars_and_leaves_out_what_is_no_number(address):
    client = Prometheus(address)
    assert client.instant("load", NOW) == [({"__name__": "load", "pod": "a"}, [(NOW, 2)])]
    assert client.instant("1 + 2", NOW) == [({}, [(NOW, 3)])]
    assert client.over("2 / load", NOW - 20, NOW, 10)[0].points == [(NOW - 10, 2), (NOW, 1)]
    assert client.instant("load / 0", NOW) == []


def test_an_outage_differs_from_a_request_that_is_wrong(address):
    with pytest.raises(Unavailable, match="does not answer"):
        Prometheus(f"http://127.0.0.1:{free_port()}").instant("load")
    with pytest.raises(BadInput, match=r"refuses the query sum\(load: .*parse error"):
        Prometheus(address).instant("sum(load")
    with pytest.raises(BadInput, match="does not answer as Prometheus does"):
        Prometheus(f"{address}/grafana").instant("load")
    with pytest.raises(BadInput, match="names NO_SUCH_TOKEN, which is not set"):
        Prometheus(address, "NO_SUCH_TOKEN").instant("load")
