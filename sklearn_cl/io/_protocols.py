"""Protocol and service names that flow tools print instead of numbers."""

import re
import socket
from contextlib import suppress

from .._utils.fields import to_number

PROTOCOL_NAMES = {
    "1": "icmp",
    "2": "igmp",
    "6": "tcp",
    "17": "udp",
    "47": "gre",
    "50": "esp",
    "58": "ipv6-icmp",
    "132": "sctp",
}

# Containers often have no /etc/services, so the common service names are built in.
_COMMON_SERVICES = """
    echo 7 discard 9 daytime 13 chargen 19 ftp-data 20 ftp 21 ssh 22 telnet 23 smtp 25 time 37
    whois 43 nicname 43 domain 53 bootps 67 bootpc 68 tftp 69 finger 79 http 80 www 80 kerberos 88
    pop3 110 sunrpc 111 auth 113 nntp 119 ntp 123 epmap 135 loc-srv 135 netbios-ns 137
    netbios-dgm 138 netbios-ssn 139 imap 143 imap2 143 snmp 161 snmptrap 162 snmp-trap 162 bgp 179
    irc 194 ldap 389 https 443 microsoft-ds 445 submissions 465 isakmp 500 syslog 514 printer 515
    dhcpv6-client 546 dhcpv6-server 547 rtsp 554 submission 587 ipp 631 ldaps 636 rsync 873
    imaps 993 pop3s 995 socks 1080 openvpn 1194 ms-sql-s 1433 ms-sql-m 1434 pptp 1723 radius 1812
    ssdp 1900 nfs 2049 mysql 3306 ms-wbt-server 3389 ipsec-nat-t 4500 sip 5060 xmpp-client 5222
    mdns 5353 llmnr 5355 hostmon 5355 postgresql 5432 x11 6000 redis 6379 ircd 6667 http-alt 8080
    webcache 8080
"""
_SERVICE_PORTS = {name: float(port) for name, port in re.findall(r"(\S+) (\d+)", _COMMON_SERVICES)}


def parse_port(text: str) -> float | None:
    """Return the port for a number or a service name, or None if it is unknown."""
    number = _SERVICE_PORTS.get(text.lower()) or to_number(text)
    if number is None:
        with suppress(OSError, ValueError):
            return socket.getservbyname(text.lower())
    return number
