"""The settings of `label`."""

from typing import Annotated, Literal

from msgspec import Meta

from routestore.settings import PATH, WORDS, SettingsTable


class StudioSettings(SettingsTable, frozen=True):
    """Review in Label Studio."""

    url: Annotated[str, Meta(description="Your Label Studio server. `--url` sets this.")] = ""
    budget: Annotated[
        int, Meta(ge=1, le=100_000, description="How many of the most valuable tasks `label push` offers.")
    ] = 200
    labellers: Annotated[int, Meta(ge=1, le=100, description="How many labellers a new project asks for a task.")] = 2
    allow_http: Annotated[
        bool, Meta(description="Send the token and the pictures unencrypted to a host other than this one.")
    ] = False
    timeout_s: Annotated[float, Meta(gt=0, le=3600, description="How long to wait for the server's answer.")] = 120.0


class AgreementSettings(SettingsTable, frozen=True):
    """When labellers' work goes back to review. A label folder remembers these."""

    min_kappa: Annotated[
        float, Meta(ge=-1, le=1, description="Below this Cohen's kappa, a pair's differences go to review.")
    ] = 0.85
    max_entropy: Annotated[
        float, Meta(ge=0, le=1, description="Above this normalised entropy, a task goes to review.")
    ] = 0.65
    arbiters: Annotated[
        tuple[str, ...],
        Meta(extra=WORDS, description="Label Studio accounts, by e-mail, whose annotation settles a task."),
    ] = ()


class CoverageSettings(SettingsTable, frozen=True):
    """What counts as covered. A label folder remembers these."""

    min_recordings: Annotated[
        int, Meta(ge=1, le=10_000, description="How many routes or bags must show a hazard to cover it.")
    ] = 1
    across: Annotated[
        tuple[Literal["sky", "daytime"], ...],
        Meta(extra=WORDS, description="Ask for each H3 hazard under every sky, at every time of day, or both."),
    ] = ()
    drop_tags: Annotated[
        tuple[str, ...],
        Meta(extra=WORDS, description="Failure-mode tags whose frames you leave out of training, such as V_BLUR."),
    ] = ()


class EnrichSettings(SettingsTable, frozen=True):
    """The synthetic, risk-enriched subset."""

    count: Annotated[int, Meta(ge=1, le=100_000, description="How many clips to make. `--count` sets this.")] = 20
    accidents: Annotated[
        str, Meta(extra=PATH, description="A CSV file of `hazard,weight`, in place of NHTSA's crash shares.")
    ] = ""
    speed_share: Annotated[float, Meta(ge=0, le=0.5, description="The largest change of speed.")] = 0.03
    steering_deg: Annotated[float, Meta(ge=0, le=10, description="The largest change of the front wheels' angle.")] = (
        1.2
    )
    wheelbase_m: Annotated[float, Meta(ge=0.5, le=20, description="The ego's wheelbase.")] = 2.86
    max_lateral_mps2: Annotated[float, Meta(gt=0, le=20, description="Limit of sideways acceleration.")] = 4.0
    max_forward_mps2: Annotated[float, Meta(gt=0, le=20, description="Limit of acceleration and of braking.")] = 8.0
    max_offset_m: Annotated[
        float, Meta(gt=0, le=50, description="How far a perturbed pose may be from the recorded one.")
    ] = 1.5
    lead_s: Annotated[float, Meta(ge=0, le=60, description="How long before its hazard a clip starts.")] = 2.0
    max_clip_s: Annotated[float, Meta(ge=1, le=600, description="The longest clip.")] = 10.0
    fog_share: Annotated[float, Meta(ge=0, le=1, description="Share of clips that get fog.")] = 0.4
    glare_share: Annotated[float, Meta(ge=0, le=1, description="Share of clips that get glare.")] = 0.4
    dropout_share: Annotated[float, Meta(ge=0, le=1, description="Share of clips with lidar that lose points.")] = 0.4


class LabelSettings(SettingsTable, frozen=True):
    """Hazard labels."""

    catalogue: Annotated[
        str, Meta(extra=PATH, description="Your hazard catalogue, a TOML file. A label folder remembers its content.")
    ] = ""
    studio: StudioSettings = StudioSettings()
    agreement: AgreementSettings = AgreementSettings()
    coverage: CoverageSettings = CoverageSettings()
    enrich: EnrichSettings = EnrichSettings()
