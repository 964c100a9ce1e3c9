"""Vehicle dynamics of a drive: related quantities, sampled every SAMPLE_INTERVAL_SECONDS."""

import zlib

import numpy as np
from numpy.typing import NDArray

type Series = NDArray[np.float64]

SAMPLE_INTERVAL_SECONDS = 0.005
KMH_PER_MPS = 3.6
WHEELBASE_METRES, TRACK_WIDTH_METRES = 2.7, 1.55
STEERING_RATIO = 15
SHAFT_RPM_PER_MPS = 105
GEAR_RATIOS = np.array([3.6, 3.6, 2.1, 1.4, 1.0, 0.8, 0.65, 3.3])  # indexed by `Gear`
SHIFT_SPEEDS_MPS = (0.05, 5, 10, 15, 21, 28)
REVERSE_GEAR = 7
IDLE_RPM = 780
SKID_DECELERATION_MPS2 = 8.0  # on locked wheels
SKID_INITIAL_SPEED_MPS = 25.0


class Drive:
    """Urban and rural driving. `emergency_stop` and `reverse` are optional start times."""

    def __init__(
        self,
        seconds: float,
        seed: int,
        emergency_stop: float | None = None,
        reverse: float | None = None,
    ) -> None:
        self.seed = seed
        self.time: Series = np.arange(0, seconds + 1, SAMPLE_INTERVAL_SECONDS)
        self.quantities: dict[str, Series] = {}
        speed = self._generate_speed_profile()
        wheel_lock = in_reverse = np.zeros_like(speed)
        if reverse is not None:
            reverse_speed = 2 * self._interpolate_ramp(reverse, [1, 3, 5, 7], [0, 1, 1, 0])
            speed = (
                speed * self._interpolate_ramp(reverse, [-16, -1, 9, 24], [1, 0, 0, 1])
                + reverse_speed
            )
            in_reverse = np.ceil(self._interpolate_ramp(reverse, [0, 4, 8], [0, 1, 0]))
        speed = _smooth_series(speed, 1.5)
        if emergency_stop is not None:
            stop_seconds = SKID_INITIAL_SPEED_MPS / SKID_DECELERATION_MPS2
            stop_weight = self._interpolate_ramp(
                emergency_stop, [-12, -1, stop_seconds + 2, stop_seconds + 17], [0, 1, 1, 0]
            )
            skid_speed = self._interpolate_ramp(
                emergency_stop, [0, stop_seconds], [SKID_INITIAL_SPEED_MPS, 0]
            )
            speed = _smooth_series(speed * (1 - stop_weight) + skid_speed * stop_weight, 0.1)
            wheel_lock = self._interpolate_ramp(
                emergency_stop, [0, 0.12, stop_seconds + 1, stop_seconds + 1.3], [0, 1, 1, 0]
            )
        acceleration = np.gradient(speed, SAMPLE_INTERVAL_SECONDS)
        self._add_chassis_quantities(speed, acceleration, wheel_lock)
        self._add_powertrain_quantities(speed * (1 - wheel_lock), acceleration, in_reverse)

    def generate_normalized_signal(self, name: str, is_discrete: bool) -> Series:
        """Return a series from about 0 to 1 for a signal that the dynamics do not model."""
        if not is_discrete:
            return 0.5 + 0.12 * self._generate_smooth_noise(name, 8)
        rng = self._create_rng(name)
        change_times = np.cumsum(0.3 + rng.exponential(7, int(self.time[-1]) + 9))
        return rng.random(len(change_times) + 1)[np.searchsorted(change_times, self.time)]

    def _generate_speed_profile(self) -> Series:
        rng = self._create_rng("plan")
        times, speeds = [0.0], [rng.uniform(5, 25)]
        while times[-1] < self.time[-1]:
            is_stop = speeds[-1] > 0 and rng.random() < 0.2
            target_speed = 0 if is_stop else rng.uniform(4, 34)
            rate = rng.uniform(0.8, 2.4) if target_speed > speeds[-1] else rng.uniform(1, 3.5)
            arrival_time = times[-1] + abs(target_speed - speeds[-1]) / rate
            times += [arrival_time, arrival_time + rng.uniform(1.5, 5)]
            speeds += [target_speed, target_speed]
        return np.interp(self.time, times, speeds) * (
            1 + 0.012 * self._generate_smooth_noise("foot", 3)
        )

    def _add_chassis_quantities(
        self, speed: Series, acceleration: Series, wheel_lock: Series
    ) -> None:
        steering = 130 * self._generate_smooth_noise("road", 4) / (1 + (speed / 6) ** 2)
        yaw = speed * np.tan(np.radians(steering / STEERING_RATIO)) / WHEELBASE_METRES
        brake = np.maximum(np.clip(-12 * (acceleration + 0.4), 0, 100), 100 * wheel_lock)
        wheel_speed = speed * (1 - wheel_lock)
        for wheel, lateral_sign in (("FL", -1), ("FR", 1), ("RL", -1), ("RR", 1)):
            slip = (
                1 + 0.003 * acceleration * (wheel[0] == "F") + self._generate_noise(wheel, 0.0008)
            )
            cornering_offset = lateral_sign * yaw * (1 - wheel_lock) * TRACK_WIDTH_METRES / 2
            self.quantities[f"WheelSpeed{wheel}"] = (
                KMH_PER_MPS * (wheel_speed + cornering_offset) * slip
            )
        distance = np.cumsum(wheel_speed) * SAMPLE_INTERVAL_SECONDS
        self.quantities |= {
            "VehicleSpeed": KMH_PER_MPS * speed,
            "WheelPulses": np.floor(distance * 24) % 256,
            "Odometer": self._create_rng("odometer").uniform(2e4, 9e4) + distance / 1000,
            "LongAccel": acceleration + self._generate_noise("long", 0.02),
            "LatAccel": speed * yaw + self._generate_noise("lateral", 0.02),
            "YawRate": np.degrees(yaw) + self._generate_noise("yaw", 0.04),
            "SteeringAngle": steering,
            "SteeringRate": np.gradient(steering, SAMPLE_INTERVAL_SECONDS),
            "SteeringTorque": 0.8 * speed * yaw
            + 0.01 * steering
            + self._generate_noise("hands", 0.03),
            "BrakePedal": brake,
            "BrakePressure": 1.6 * brake * (1 + self._generate_noise("pressure", 0.002)),
            "BrakeSwitch": np.sign(brake),
            "AbsActive": np.ceil(wheel_lock),
            "TurnLeft": np.where(steering > 25, 1.0, 0.0),
            "TurnRight": np.where(steering < -25, 1.0, 0.0),
        }

    def _add_powertrain_quantities(
        self, wheel_speed: Series, acceleration: Series, in_reverse: Series
    ) -> None:
        gear = np.where(in_reverse, REVERSE_GEAR, np.searchsorted(SHIFT_SPEEDS_MPS, wheel_speed))
        shaft = wheel_speed * SHAFT_RPM_PER_MPS
        turbine = shaft * _smooth_series(GEAR_RATIOS[gear], 0.5)
        pedal = np.clip(28 * acceleration + 0.7 * wheel_speed, 0, 100) * (acceleration > -0.4)
        pedal = _smooth_series(pedal, 0.3)
        throttle = 4 + 0.9 * _smooth_series(pedal, 0.4)
        rpm = (
            np.maximum(_smooth_series(turbine, 0.3), IDLE_RPM)
            + 3 * throttle
            + self._generate_noise("rpm", 3)
        )
        warm_up_fraction = 1 - np.exp(
            -(self.time + self._create_rng("warm").uniform(300, 900)) / 300
        )
        self.quantities |= {
            "Gear": 1.0 * gear,
            "ReverseLamp": in_reverse,
            "OutputShaftSpeed": shaft,
            "InputShaftSpeed": turbine,
            "Pedal": pedal,
            "Throttle": throttle,
            "EngineSpeed": rpm,
            "EngineTorque": 3.2 * throttle - rpm / 90 + self._generate_noise("torque", 0.4),
            "ManifoldPressure": 28 + 1.3 * throttle + self._generate_noise("manifold", 0.3),
            "FuelFlow": 0.5 + rpm * throttle / 9000,
            "FuelLevel": 60 - self.time / 400 + 0.5 * acceleration,
            "CoolantTemp": 20 + 70 * warm_up_fraction,
            "OilTemp": 20 + 80 * warm_up_fraction**2,
            "BatteryVoltage": 13.8 + rpm / 9000 + self._generate_noise("volts", 0.03),
            "Uptime": np.floor(self.time) + 600,
        }

    def _create_rng(self, stream_name: str) -> np.random.Generator:
        """Return an independent stream; a different `stream_name` changes every drive."""
        return np.random.default_rng([self.seed, zlib.crc32(stream_name.encode())])

    def _generate_noise(self, stream_name: str, sigma: float) -> Series:
        return self._create_rng(stream_name).normal(0, sigma, len(self.time))

    def _generate_smooth_noise(self, stream_name: str, seconds: float) -> Series:
        """Return smooth noise of about unit amplitude, with a random knot every `seconds`."""
        knot_index, fraction = np.divmod(self.time / seconds, 1)
        knot_values = self._create_rng(stream_name).normal(size=int(knot_index[-1]) + 2)
        left, right = knot_values[knot_index.astype(int)], knot_values[knot_index.astype(int) + 1]
        curve: Series = left + (right - left) * fraction**2 * (3 - 2 * fraction)
        return curve

    def _interpolate_ramp(
        self, start: float, offsets: list[float], knot_values: list[float]
    ) -> Series:
        return np.interp(self.time - start, offsets, knot_values)


def _smooth_series(series: Series, seconds: float) -> Series:
    window = np.hanning(int(seconds / SAMPLE_INTERVAL_SECONDS) | 1)
    padded = np.pad(series, len(window) // 2, "edge")
    return np.convolve(padded, window / window.sum(), "valid")
