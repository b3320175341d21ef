"""OpenDRIVE for straight two-way roads along +x. In CARLA's frame, lane -1 runs along y = 1.75."""


def speed(value, unit="km/h", s=0, kind="town"):
    unit = f' unit="{unit}"' if unit else ""
    return f'<type s="{s}" type="{kind}"><speed max="{value}"{unit}/></type>'


def signal(s, kind="274", value=-1, *, t=-5, unit="km/h", lanes=(-1, -1), number=None):
    validity = '<validity fromLane="{}" toLane="{}"/>'.format(*lanes) if lanes else ""
    return (
        f'<signal s="{s}" t="{t}" id="{number or s}" name="sign" dynamic="no" orientation="+" zOffset="0" '
        f'country="OpenDRIVE" type="{kind}" subtype="{value}" value="{value}" unit="{unit}">{validity}</signal>'
    )


def road(length=400, *, types="", signals="", objects="", lane="", z=0):
    """`lane` goes into lane -1."""
    return {"length": length, "types": types, "signals": signals, "objects": objects, "lane": lane, "z": z}


def _road(number, x, before, after, *, length, types, signals, objects, lane, z):
    def driving(lane_id, more=""):
        links = f'<predecessor id="{lane_id}"/>' * bool(before) + f'<successor id="{lane_id}"/>' * bool(after)
        return (
            f'<lane id="{lane_id}" type="driving"><link>{links}</link><width sOffset="0" a="3.5" b="0" c="0" d="0"/>'
            f'<roadMark sOffset="0" type="solid" width="0.12"><type name="solid" width="0.12"/></roadMark>{more}</lane>'
        )

    links = f'<predecessor elementType="road" elementId="{before}" contactPoint="end"/>' * bool(before)
    links += f'<successor elementType="road" elementId="{after}" contactPoint="start"/>' * bool(after)
    return f"""<road name="a > b" length="{length}" id="{number}" junction="-1"><link>{links}</link>{types}
<planView><geometry s="0" x="{x}" y="0" hdg="0" length="{length}"><line/></geometry></planView>
<elevationProfile><elevation s="0" a="{z}" b="0" c="0" d="0"/></elevationProfile>
<lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0"><left>{driving(1)}</left>
<center><lane id="0" type="none"><roadMark sOffset="0" type="broken" width="0.12"/></lane></center>
<right>{driving(-1, lane)}</right></laneSection></lanes>
<objects>{objects}</objects><signals>{signals}</signals></road>"""


def opendrive(*levels):
    """Each level is a list of roads that follow one another from x = 0."""
    parts = []
    for roads in levels:
        x = 0
        for index, each in enumerate(roads):
            number = len(parts) + 1
            parts.append(_road(number, x, (number - 1) * (index > 0), (number + 1) * (index < len(roads) - 1), **each))
            x += each["length"]
    return f'<?xml version="1.0"?>\n<OpenDRIVE><header revMajor="1" revMinor="4"/>\n{"".join(parts)}</OpenDRIVE>'
