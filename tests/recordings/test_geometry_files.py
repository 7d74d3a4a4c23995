import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import read_geometry

PLACES = [[0.5, 0, -10], [2.5, 1, -12.25]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("geometry")

    def read(text, name="a.csv", encoding="utf-8"):
        (folder / name).write_bytes(text.encode(encoding))
        return read_geometry(folder / name)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n0.5,0,-10\n2.5,1,-12.25",
        "\ufeffX;Y;Z\r\n0,5;0;-10\r\n;;\r\n\r\n2,5;1;-12,25\r\n",
        "Sensor positions x y z, 2024\n\nz,x,y,\n−10,0.5,0,\n-12.25,2.5,1,\n",
        'x,y,z,note\n"0,5",0,-10,"two\nlines"\n"2,5",1,"-12,25",5" pipe',
        "# x y z\n5e-1  0  -10\n2.5  1  -12.25",
        "# z x y gain\n-10 0.5 0 1\n-12.25 2.5 1 1",
        "0.5\t0\t-10\n2.5\t1\t-12.25",
        "Channel,x_mm,posY (cm),Depth [m]\n2,2500,100,12.25\n1,500,0,10",
        "name,East,North,Up,x_error\nA,0.5,0,-10,3\nB,2.5,1,-12.25,3",
        "Point,E,N,Z\n1,0.5,0,-10\n2,2.5,1,-12.25",
        "north,east,down\n0,0.5,10\n1,2.5,12.25",
        "N (m),E (m),D (m)\n0,0.5,10\n1,2.5,12.25",
        "x,y,h\n0.5,0,-10\n2.5,1,-12.25",
        "x;y;Höhe\n0,5;0;-10\n2,5;1;-12,25",
        "west,south,z (depth)\n-0.5,0,10\n-2.5,-1,12.25",
        "x (µm),y (um),z (m)\n500000,0,-10\n2500000,1000000,-12.25",
        "mic,channel,x,y,z\n1,8,2.5,1,-12.25\n2,7,0.5,0,-10",
        "Mic,DAQ channel,x,y,z\n1,3,2.5,1,-12.25\n2,1,0.5,0,-10",
        "channel,x,y,z\nCh10,2.5,1,-12.25\nCh2,0.5,0,-10",
        "ch,x (mm),y,z\n-,[mm],cm,m\n1,500,0,-10\n2,2500,100,-12.25",
        "#,x,y,z\n2,2.5,1,-12.25\n1,0.5,0,-10",
        "# columns: x, y, z in metres\n0.5,0,-10\n2.5,1,-12.25",
        "x (m)|y (m)|z (m)\n0.5|0|-10\n2.5|1|-12.25",
        "x, m;y, m;z, m\n0,5;0;-10\n2,5;1;-12,25",
    ],
)
def test_tables_as_people_save_them(read, text):
    np.testing.assert_allclose(read(text).positions, PLACES)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(*[st.integers(-(10**6), 10**6)] * 3), min_size=2, max_size=5),
    st.permutations(range(3)),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " .", "|."]),
    st.sampled_from([("", 1), ("_ft", 0.3048), ("[km]", 1000)]),
)
def test_any_order_delimiter_and_unit(read, rows, order, marks, unit):
    values = np.array(rows) / 100
    lines = [["xyz"[n] + unit[0] for n in order]]
    lines += [[f"{row[n]:.2f}".replace(".", marks[1]) for n in order] for row in values]
    text = "\n".join(map(marks[0].join, lines))
    np.testing.assert_allclose(read(text).positions, values * unit[1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n0,5,0\n1,5,0", "line 2: 3 values, for 2 columns"),
        ("x,y\n0,0\n1,n/a", "line 3: 'n/a'"),
        ("x,y\n0,0\n1,", "line 3: an empty cell"),
        ("x;y\n1.500;0\n3.000;0", "decimals or thousands"),
        ("x,z (fathoms)\n0,1\n1,1", "unit in 'z \\(fathoms\\)'"),
        ("Positions in mm\nx,y\n0,0\n40,0", "unit other than metres"),
        ("x,y,unit\n0,0,cm\n40,0,cm", "unit other than metres"),
        ("x_mm,y\n0,0\n40,0", "unit other than metres"),
        ("1,0.0,0\n2,0.5,0\n3,1.0,0", "no header"),
        ("0,5\n1,25\n3,75", "no header"),
        ("a,b\n0,0\n1,0", "needs a header"),
        ("channel,x\n1,0\n1,2", "channel 1 more than once"),
        ("x,z,depth\n0,1,1\n1,1,1", "two columns for z"),
        ("lat,x\n50,0\n51,1", "both latitude and longitude"),
        ("lat,lon\n-114.6,62.5\n-114.7,62.5", "swapped"),
        ("x,y\n0,0\n1e999,0", "finite"),
        ("x,y,z\n", "no rows"),
        ("mic,radius (m),azimuth (°),elevation (°)\n1,1,0,21\n2,1,32,0", "polar coordinate"),
        ("x,elevation (°)\n0,21\n1,0", "polar coordinate"),
        ("x,y,Tiefe\n0,0,1.5\n1,0,3", "'Tiefe' is not understood, and could be a coordinate"),
        ("x,y,z,dz\n0,0,0,1.5\n1,0,0,3", "'dz'.*a coordinate"),
        ("x,y,z,Kanal\n0,0,0,2\n1,0,0,1", "'Kanal'.*the channels' order"),
        ("x,y,z,wire\n0,0,0,AI2\n1,0,0,AI1", "'wire'.*the channels' order"),
        (",x,y\n1,0,0\n0,1,0", "number 1.*the channels' order"),
        ("board,channel,x\n2,1,0\n1,2,1", "'board'.*the channels' order"),
        ("id,mic,x\n1,2,0\n2,1,1", "numbered in two ways, by 'id' and 'mic'"),
        ("channel,x\n2,0\n,1\n1,2", "'channel'.*whole number"),
        ("name,x\nA,1\nB,2\nTotal,3", "line 4: 'Total' is no sensor"),
        ("channel,x\nB,0\nA,1", "'channel'.*the channels' order"),
        ("x,y,z,serial port\n0,0,0,2\n1,0,0,1", "'serial port'.*the channels' order"),
        ("x,y,distance from floor\n0,0,1.5\n1,0,3", "a coordinate"),
        pytest.param("x" + ",a" * 256 + "\n1", "At most 256", id="wide"),
        ("x,y,scale\n0,0,0.001\n40,0,0.001", "a scale"),
        ("x,side\n1,W\n1,E", "'side'.*a sign"),
        ("x (0.1 mm)\n0\n4", "unit in 'x"),
        ("x/λ\n0\n0.5", "unit in 'x/λ'"),
        ("x,-z\n0,0\n0,5", "'-z'"),
        ("x,y,Einheit\n0,0,mm\n40,0,mm", "unit other than metres, 'mm'"),
        ("x,y,(mm)\n0,0\n40,0", "unit other than metres"),
        ("x,y,note\n0,0,all in cm\n40,0", "unit other than metres"),
        ("x,y\n0,0\n40,0\n# units: inches", "unit other than metres"),
        ("z is positive down\nx,z\n0,1\n0,2", "'down'.*sign of z"),
        ("Wired in reverse\nx\n0\n1", "'reverse'.*order"),
        ("# z, then y and x\n0.5,0,1\n2.5,1,3", "no header"),
        ("2,0.5,0\n1,0.0,0\n3,1.0,0", "no header"),
        ("lat,lon,Ost\n33,70,W\n33.1,70,W", "'Ost'.*a hemisphere"),
        ("Longitudes are west\nlat,lon\n33,70\n33.1,70", "sign of the longitude"),
        ("lat,N/S,lon\n-33,N,70\n-33.1,N,70", "line 2: the sign and the hemisphere"),
        ("lat,lon\n33 E,70 N\n33.1 E,70 N", "line 2: the sign and the hemisphere"),
        ("lat deg,lat min,lon deg,lon min\n33,1,70,2\n33,1,70,2", "'lat min'"),
        ("lat,lon,datum\n33,70,NAD27\n33.1,70,NAD27", "another datum"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(read, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read("x (mm),y (mm)\n0,0\n3,0".replace("m", "µ", encoding == "cp1252"), encoding=encoding)


@pytest.mark.parametrize(("mark", "metres"), [('"', 0.0254), ("″", 0.0254), ("'", 0.3048)])
def test_marks_for_inches_and_feet(read, mark, metres):
    found = read(f"x ({mark}),y ({mark})\n0,0\n2,0\n4,1")
    np.testing.assert_allclose(found.positions[2], [4 * metres, metres, 0])


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("notes", ("5 mm capsule", "left foot")),
        ("serial", ("412", "97")),
        ("gain (dB)", ("0.5", "-1")),
        ("sensitivity (mV/Pa)", ("51", "49")),
        ("cable length (ft)", ("12", "3")),
        ("x_error", ("0.1", "0.2")),
        ("azimuth", ("90", "0")),
        ("installed", ("2024-05-02", "2024-05-01")),
        ("Hersteller", ("Zoom", "AKG")),
        ("whatever", ("7", "7")),
        ("", ("0", "1")),
    ],
)
def test_columns_that_cannot_matter_are_passed_over(read, heading, cells):
    found = read(f"{heading},x,y\n{cells[0]},0.5,0\n{cells[1]},2.5,1")
    assert found.positions.tolist() == [[0.5, 0, 0], [2.5, 1, 0]]
    assert heading in found.summary


@pytest.mark.parametrize(
    "text",
    [
        "station,latitude,N/S,longitude,E/W\nA,33.5,S,70.25,W",
        "lat,,lon,lon_dir\n33.5,S,70.25,W",
        "Latitude (°S),Longitude (deg W)\n33.5,70.25",
        "lat,lon\n-33.5°,-70.25°",
        "lat;lon\n33,5° S;W 70,25",
        "lat,lon\n33°30'S,70°15′00″W",
        "lat,lon\n-33°30',-70°15'",
        "Site at 33°S 70°W\nlat,lon\n-33.5,-70.25",
    ],
)
def test_south_and_west_however_they_are_written(read, text):
    pytest.importorskip("pyproj")
    assert read(text).origin == pytest.approx((-33.5, -70.25))


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("x (mm)\n0\n40\n120", "3 sensors on a line, 0.12 m across, read in mm, in the order of"),
        ("x,y\n1,0\n.5,.87\n-.5,.87\n-1,0\n-.5,-.87\n.5,-.87", "6 sensors on a ring, 2.007 m"),
        ("ch,x,y\n1,0,0\n2,3,0\n3,0,4", "in a plane, 5 m across, read in m, in the order of the c"),
        ("x,y,z,gain\n0,0,0,1\n1,0,0,1\n0,1,0,1\n0,0,1,1", "in a volume"),
        ("x\n1\n1", "2 sensors at one point"),
    ],
)
def test_the_summary_says_what_was_read(read, text, summary):
    assert summary in read(text).summary


def test_a_workbook_with_one_table(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Made in May"])
    sheet = book.create_sheet("Array")
    for row in (["Survey"], [], [None, "ch", "x (cm)", "y (m)", "z (m)"]):
        sheet.append(row)
    sheet.append([None, 2, 250, 1, -12.25])
    sheet.append([None, 1, "50", 0, -10])
    book.save(tmp_path / "a.xlsx")
    np.testing.assert_allclose(read_geometry(tmp_path / "a.xlsx").positions, PLACES)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="each of the sheets"):
        read_geometry(tmp_path / "a.xlsx")


def test_acoular_xml(read):
    points = "".join(f'<pos Name="P" x=" {x} " y="{y}" z="{z}"/>' for x, y, z in PLACES)
    np.testing.assert_allclose(read(f"<MicArray>{points}</MicArray>", "a.xml").positions, PLACES)


def test_latitude_and_longitude_across_the_date_line(read):
    pytest.importorskip("pyproj")
    found = read("Longitude,Latitude (°),elev\n179.995,0,1\n-179.995,0,2\n179.995,0.01,3").positions
    # At the equator a degree is 111,319 m of longitude and 110,574 m of latitude.
    expected = [[1113.19, 0, 1], [0, 1105.74, 2]]
    np.testing.assert_allclose(found[1:] - found[0], expected, atol=0.02)
