import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import Recording, read_geometry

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
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_utf16_is_named(read):
    with pytest.raises(InputError, match="UTF-8"):
        read("x\n0\n1", encoding="utf-16")


def test_acoular_xml(read):
    points = "".join(f'<pos Name="P" x=" {x} " y="{y}" z="{z}"/>' for x, y, z in PLACES)
    np.testing.assert_allclose(read(f"<MicArray>{points}</MicArray>", "a.xml").positions, PLACES)


def test_latitude_and_longitude_across_the_date_line(read):
    pytest.importorskip("pyproj")
    found = read("Longitude,Latitude (°),elev\n179.995,0,1\n-179.995,0,2\n179.995,0.01,3").positions
    # At the equator a degree is 111,319 m of longitude and 110,574 m of latitude.
    expected = [[1113.19, 0, 1], [0, 1105.74, 2]]
    np.testing.assert_allclose(found[1:] - found[0], expected, atol=0.02)


def test_named_channels_take_the_positions_of_their_names(read):
    geometry = read("station,x\nB,2\nC,3\nA,1")

    def named(*labels):
        return Recording("a", "", None, range(len(labels)), 100, labels=labels)

    assert geometry.positions_for(named("N.A..Z", "N.B..Z"))[:, 0].tolist() == [1, 2]
    with pytest.raises(InputError, match=r"0 positions for N\.D"):
        geometry.positions_for(named("N.A..Z", "N.B..Z", "N.D..Z"))
