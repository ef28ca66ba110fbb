"""NSL-KDD's columns, their categories, and the family of each attack."""

FEATURES = tuple(
    """duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
    num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
    serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
    srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
    dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate
    dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate""".split()
)
CONTENT_FEATURES = FEATURES[9:22]  # these need the payload; the others follow from packet headers
ORIGIN_COLUMN = "origin"  # an extra column of synthetic traffic, with the value "generated" in every row

CATEGORIES = {
    "protocol_type": "tcp udp icmp".split(),
    "service": """aol auth bgp courier csnet_ns ctf daytime discard domain domain_u echo eco_i ecr_i efs exec
    finger ftp ftp_data gopher harvest hostnames http http_2784 http_443 http_8001 imap4 IRC iso_tsap
    klogin kshell ldap link login mtp name netbios_dgm netbios_ns netbios_ssn netstat nnsp nntp ntp_u
    other pm_dump pop_2 pop_3 printer private red_i remote_job rje shell smtp sql_net ssh sunrpc supdup
    systat telnet tftp_u tim_i time urh_i urp_i uucp uucp_path vmnet whois X11 Z39_50""".split(),
    "flag": "OTH REJ RSTO RSTOS0 RSTR S0 S1 S2 S3 SF SH".split(),
}

# Papers differ on httptunnel, snmpgetattack, snmpguess and worm.
FAMILIES = {
    "normal": ["normal"],
    "DoS": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm".split(),
    "Probe": "ipsweep mscan nmap portsweep saint satan".split(),
    "R2L": """ftp_write guess_passwd imap multihop named phf sendmail snmpgetattack snmpguess spy
    warezclient warezmaster worm xlock xsnoop""".split(),
    "U2R": "buffer_overflow httptunnel loadmodule perl ps rootkit sqlattack xterm".split(),
}
FAMILY_BY_LABEL = {attack: family for family, attacks in FAMILIES.items() for attack in attacks}
