"""What the leaderboard's scenarios need: doors, their props, parked meshes, and free parking lanes."""

import math

import carla
import pytest
from support.standin import standin

from simulator import bodies, doors
from simulator.errors import RefusedError
from simulator.geometry import penetration
from simulator.settings import StandinSettings
from simulator.town import Town
from simulator.wire import Label

X, Y = 1000, 1000
PATROL = "/Game/Carla/Static/Car/4Wheeled/ParkedVehicles/X/SM_NissanPatrol2021_parked.SM_NissanPatrol2021_parked"


def struck_in_passing(stage, right_m):
    """The ids that a car meets as it drives by the place (X, Y)."""
    car = stage.put((X - 8, Y + right_m, 0, 0, 0, 0))
    stage.set(car, bodies.HELD_SPEED, 10)
    struck = {contact.other_id for contact in stage.run(1.5) if contact.actor_id == car.id}
    stage.destroy(car)
    return struck


@pytest.mark.parametrize(("door", "side"), [(doors.FRONT_LEFT, -1), (doors.FRONT_RIGHT, 1), (doors.REAR_LEFT, -1)])
def test_an_open_door_is_hit_on_its_own_side_until_it_is_closed(stage, door, side):
    parked = stage.put((X, Y, 0, 0, 0, 0))
    stage.set(parked, bodies.PHYSICS, 0)
    stage.move_door(parked, door, to_open=True)
    beside_m = 2 * parked.box[4]
    assert struck_in_passing(stage, side * (beside_m + 0.9)) == {parked.id}
    assert struck_in_passing(stage, side * (beside_m + 1.3)) == set()
    assert struck_in_passing(stage, -side * (beside_m + 0.1)) == set()
    stage.move_door(parked, doors.ALL, to_open=False)
    assert struck_in_passing(stage, side * (beside_m + 0.1)) == set()


def test_a_door_turns_with_its_car_and_goes_with_it(stage):
    parked = stage.put((X, Y, 0, 0, 180, 0))
    stage.move_door(parked, doors.FRONT_LEFT, to_open=True)
    assert stage.run(0.2) == []
    assert struck_in_passing(stage, 2.3) == {parked.id}
    stage.destroy(parked)
    assert struck_in_passing(stage, 2.3) == set()


def test_only_some_vehicles_have_doors(stage):
    stage.move_door(stage.put((X, Y, 0, 0, 0, 0), "vehicle.audi.tt"), doors.ALL, to_open=True)
    assert struck_in_passing(stage, 2.1) == set()
    with pytest.raises(RefusedError, match="not a vehicle"):
        stage.move_door(stage.put((0, Y, 0, 0, 0, 0), "static.prop.barrel"), doors.ALL, to_open=True)


def test_a_client_finds_an_open_door_by_a_ray_and_in_no_box():
    with standin() as port:
        client = carla.Client("127.0.0.1", port)
        client.set_timeout(60)
        world = client.get_world()
        blueprint = world.get_blueprint_library().find("vehicle.lincoln.mkz_2020")
        car = world.spawn_actor(blueprint, carla.Transform(carla.Location(X, Y, 0)))

        def seen():
            hits = world.cast_ray(carla.Location(X - 9, Y - 1.5, 0.8), carla.Location(X + 9, Y - 1.5, 0.8))
            boxes = [car.bounding_box, *world.get_level_bbs(carla.CityObjectLabel.Car)]
            return [hit.label for hit in hits], [box.extent.y for box in boxes]

        _, widths = seen()
        car.open_door(carla.VehicleDoor.FL)
        assert seen() == ([carla.CityObjectLabel.Car], widths)
        car.close_door(carla.VehicleDoor.All)
        assert seen() == ([], widths)


@pytest.mark.parametrize("prop", ["vendingmachine", "advertisement", "busstoplb", "container", "foodcart", "haybalelb"])
def test_a_walker_spawns_behind_each_blocker_and_can_cross(stage, prop):
    """Placed as DynamicObjectCrossing places them, beside a road that runs along x."""
    blocker = stage.put((X, Y, 0, 0, 90, 0), f"static.prop.{prop}")
    walker = stage.put((X + blocker.box[3] + 0.5, Y, 1.2, 0, -90, 0), "walker.pedestrian.0001")
    for row, value in ((bodies.WALK_X, 0), (bodies.WALK_Y, -1), (bodies.WALK_SPEED, 2)):
        stage.set(walker, row, value)
    stage.run(4)
    assert stage.get(walker, bodies.Y) < Y - 5
    assert not penetration(*bodies.boxes(stage.bodies.table).tolist())


def test_a_parked_mesh_has_its_own_size_times_its_scale_and_is_hit(stage):
    mesh = stage.put((X, Y, 0, 0, 0, 0), "static.prop.mesh", mesh_path=PATROL, scale=0.9)
    assert mesh.box[3:6] == pytest.approx([2.5, 1.1, 0.92], abs=0.01)
    assert mesh.label == Label.CAR
    assert struck_in_passing(stage, 1.95) == {mesh.id}
    for scale in (0, math.nan, 50):
        with pytest.raises(RefusedError, match="scale"):
            stage.put((0, Y, 0, 0, 0, 0), "static.prop.mesh", mesh_path=PATROL, scale=scale)


def test_the_longest_vehicles_collide_nose_to_tail(stage):
    first, second = (stage.put((x, Y, 0, 0, 0, 0), "vehicle.carlamotors.firetruck") for x in (X, X + 8.6))
    stage.set(first, bodies.SPEED, 5)
    assert {contact.actor_id for contact in stage.run(0.05)} == {first.id, second.id}


def test_no_scenery_car_stands_in_a_parking_lane():
    def cars(kind):
        lanes = "".join(
            f'<lane id="{-number}" type="{each}"><width sOffset="0" a="3" b="0" c="0" d="0"/></lane>'
            for number, each in enumerate(("driving", kind, "sidewalk"), 1)
        )
        opendrive = f"""<OpenDRIVE><header/><road id="0" length="400" junction="-1"><planView>
            <geometry s="0" x="0" y="0" hdg="0" length="400"><line/></geometry></planView><lanes><laneSection s="0">
            <center><lane id="0" type="none"/></center><right>{lanes}</right>
            </laneSection></lanes></road></OpenDRIVE>"""
        return list(Town("Street", opendrive, StandinSettings()).scenery.solids_near(0j, math.inf)[1]).count(Label.CAR)

    assert cars("shoulder") > 0
    assert cars("parking") == 0
