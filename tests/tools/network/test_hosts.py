import pytest

from gateway.tools.network.hosts import Endpoint, HostPattern, HostRules, is_public
from gateway.tools.network.upstream import is_exempt


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (" Mirror.Example.COM. ", "mirror.example.com"),
        ("https://example.com/", "example.com"),
        ("*.Example.org:8443", "*.example.org:8443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("0:0::1", "[::1]"),
        ("[::1]:8080", "[::1]:8080"),
    ],
)
def test_an_entry_has_one_spelling(written, meant):
    assert str(HostPattern.parse(written)) == meant


@pytest.mark.parametrize(
    "entry",
    [
        *("", "*", "*.", "a.*.com", "*example.com", "*.10.0.0.1", "a b", "a,b", "a..b", "a\nb"),
        *("example.com/simple", "user@example.com", "a:0", "a:65536", "a:x", "fe80::1%`x`"),
    ],
)
def test_what_is_no_host_is_refused_with_the_forms_that_are(entry):
    with pytest.raises(ValueError, match=r'"\*\.example\.com"'):
        HostRules([entry])


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("mirror.example.com", 443, True),
        ("MIRROR.example.com.", 22, True),
        ("a.mirror.example.com", 443, False),
        ("a.b.example.org", 443, True),
        ("example.org", 443, False),
        ("notexample.org", 443, False),
        ("a.example.org.example.net", 443, False),
        ("db.example.net", 5432, True),
        ("db.example.net", 443, False),
    ],
)
def test_names_wildcards_and_ports_match_no_more_than_they_say(host, port, allowed):
    rules = HostRules(["mirror.example.com", "*.example.org", "db.example.net:5432"])
    assert rules.allows(Endpoint.of(host, port)) is allowed


def test_further_hosts_are_those_that_the_operators_do_not_cover():
    covered = ["a.example.org", "*.a.example.org", "*.example.org", "db.example.net:5432"]
    further = ["example.org", "db.example.net", "*.db.example.net:5432"]
    rules = HostRules(["*.example.org", "db.example.net:5432"], [*covered, *further])
    assert rules.further == further


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff02::1"),
        *("::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_private_addresses_are_known_in_every_form(address):
    assert not is_public(address)


def test_public_addresses_pass():
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::93.184.216.34"]))


@pytest.mark.parametrize(
    ("no_proxy", "host", "exempt"),
    [
        ("*", "example.com", True),
        ("other.example, .Example.com,", "a.example.com", True),
        ("*.example.com", "example.com", True),
        ("example.com", "notexample.com", False),
        ("example.com:8443", "example.com", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8,::1", "11.1.2.3", False),
    ],
)
def test_no_proxy_takes_domains_ports_and_ranges(no_proxy, host, exempt):
    assert is_exempt({"NO_PROXY": no_proxy}, Endpoint.of(host, 443)) is exempt
