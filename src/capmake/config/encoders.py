"""Settings of the two sources of features, an encoder or the user's own files, and the built-in encoders.

An encoder's registry entry may require "weights" (the `weights` setting) and "video" (it cannot encode an image).
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from capmake.config.section import ConfigSection, Name, OneOrMore, RequestedPrecision
from capmake.errors import format_unknown_choice
from capmake.registry import ENCODERS
from capmake.utils.weights import AUTO, WEIGHTS_SUFFIXES

EVERY_DATASET = "all"
MAX_VIDEO_STRIDE = 64  # it leaves two of a clip's frames
KEYS_BY_TOKENS = {"grid": ("grid", "with_pooled"), "regions": ("detector", "detector_size", "threshold")}

ArchitectureName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # it is part of a directory name in the store


class ArchitectureChoices:
    """Field metadata from which the config reference lists the registered encoders."""

    def list_choices(self) -> list[str]:
        return ENCODERS.list_names()


def _check_registered(architecture: str) -> str:
    if architecture not in ENCODERS:
        raise ValueError(format_unknown_choice("encoder", architecture, ENCODERS.list_names()))
    return architecture


def _has_requirement(architecture: str, requirement: str) -> bool:
    """Return whether `architecture` is registered with `requirement`."""
    return architecture in ENCODERS and requirement in ENCODERS.get_component(architecture).requires


class EncoderConfig(ConfigSection):
    architecture: Annotated[ArchitectureName, AfterValidator(_check_registered), ArchitectureChoices()] = AUTO
    """`auto` builds the repository's timm or transformers model, such as DINOv2, CLIP or SigLIP. Plug-ins add names"""
    weights: str = ""
    """Required by built-in architectures: a Hub `repository[@revision]`, a directory or, except with `auto`, a file"""
    frames: Literal["middle", "clip", "whole"] = "middle"
    """The middle frame, the 128 central frames at 25 fps, or uniformly spaced frames. I3D defaults to `clip`"""
    stride: int = Field(8, ge=1, le=128)
    """With `clip`, use every nth frame"""
    count: int = Field(8, ge=1, le=128)
    """With `whole`, the number of frames"""
    size: int | None = Field(224, ge=32, le=1024)
    """Input side in pixels; for ResNet and I3D clips, the shorter side. `auto` defaults to the model's, I3D to 256"""
    crop: bool = False
    """Apply the repository's center crop, which is the default with `auto`. Otherwise resize the whole image"""
    precision: RequestedPrecision = "auto"
    """`auto` uses the study's precision, or else the one in which the store has 90% of the items"""
    tokens: Literal["pooled", "grid", "time", "regions"] = "pooled"
    """The feature vectors that represent an item; see [Config](config.md#encoders)"""
    grid: int = Field(7, ge=1, le=32)
    """Cells per side of the grid"""
    with_pooled: bool = False
    """Append each frame's pooled vector to the grid's cells, from the same forward pass"""
    detector: str = Field("facebook/detr-resnet-50", min_length=1)
    """For `regions`: weights of DETR with a ResNet-50, specified like `weights`"""
    detector_size: int = Field(800, ge=32, le=1333)
    """Shorter side of the detector's input, in pixels"""
    threshold: float = Field(0.2, ge=0, le=1)
    """Minimum confidence of a region"""

    @property
    def videos_only(self) -> bool:
        """Whether the encoder needs several frames, and so cannot encode an image."""
        return _has_requirement(self.architecture, "video")

    @model_validator(mode="before")
    @classmethod
    def _apply_dependent_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        architecture = str(values.get("architecture", AUTO))
        defaults: dict[str, Any] = {}
        if architecture == AUTO:
            defaults.update(size=None, crop=True)
        if _has_requirement(architecture, "video"):
            defaults.update(frames="clip", size=256)
        if values.get("tokens") == "time":
            defaults.update(frames="clip")
        return defaults | values

    @model_validator(mode="after")
    def _check_architecture_settings(self) -> Self:
        if not self.weights and _has_requirement(self.architecture, "weights"):
            raise ValueError(f"`weights` is required with `architecture: {self.architecture}`")
        if self.architecture != AUTO and (self.crop or not self.size):
            raise ValueError(f"{self.architecture} needs a `size` and has no `crop`")
        if self.architecture == AUTO and self.weights.endswith(WEIGHTS_SUFFIXES):
            raise ValueError("a file of weights needs an `architecture`; without one, name a repository or a directory")
        if self.videos_only and (self.frames != "clip" or self.stride > MAX_VIDEO_STRIDE):
            raise ValueError(f"{self.architecture} needs `frames: clip` and a `stride` of at most {MAX_VIDEO_STRIDE}")
        return self

    @model_validator(mode="after")
    def _check_token_settings(self) -> Self:
        if self.tokens == "regions" and self.crop:
            raise ValueError("`tokens: regions` needs `crop: false`, since boxes are relative to the whole image")
        if self.tokens == "regions" and self.frames != "middle":
            raise ValueError("`tokens: regions` needs `frames: middle`")
        if self.tokens == "time" and self.frames == "middle":
            raise ValueError("`tokens: time` needs `frames: clip` or `whole`")
        if self.frames != "whole" and not self._has_default_value("count"):
            raise ValueError("`count` needs `frames: whole`")
        for tokens, keys in KEYS_BY_TOKENS.items():
            for key in keys:
                if self.tokens != tokens and not self._has_default_value(key):
                    raise ValueError(f"`{key}` needs `tokens: {tokens}`")
        return self

    def _has_default_value(self, key: str) -> bool:
        return bool(getattr(self, key) == EncoderConfig.model_fields[key].default)


def _group_by_dataset(files: Any) -> Any:
    if isinstance(files, dict):
        return files
    return {EVERY_DATASET: files}


class ImportedFeaturesConfig(ConfigSection):
    files: Annotated[
        dict[Name, Annotated[OneOrMore[Path], Field(min_length=1)]],
        BeforeValidator(_group_by_dataset),
        Field(min_length=1),
    ]
    """Files or directories. If datasets share ids, list them by dataset: `{first: a.tsv, second: b}`"""
    width: int = Field(2048, ge=1, le=65_536)
    """Dimension of a feature vector"""
    match: Literal["either", "id", "file"] = "either"
    """Whether features are named by an item's id or by its media file. Needed only if a name is ambiguous"""

    def resolve_paths(self, root: Path) -> Self:
        """Return a copy whose relative paths are resolved against `root`."""
        root = root.expanduser().absolute()
        files = {}
        for dataset, paths in self.files.items():
            files[dataset] = [root / path.expanduser() for path in paths]
        return self.model_copy(update={"files": files})

    def list_source_paths(self) -> list[Path]:
        """Return the paths of all datasets."""
        return [path for paths in self.files.values() for path in paths]


def _validate_encoder(value: Any) -> Any:
    """Validate `value` as one member of the union. Pydantic would report an error once for each member."""
    if isinstance(value, ConfigSection):
        return value
    if isinstance(value, dict) and "files" in value:
        return ImportedFeaturesConfig.model_validate(value)
    return EncoderConfig.model_validate(value)


AnyEncoderConfig = Annotated[EncoderConfig | ImportedFeaturesConfig, BeforeValidator(_validate_encoder)]

ENCODERS.register(AUTO, "capmake.features.pretrained:PretrainedEncoder", requires=["weights"])
ENCODERS.register("resnet18", "capmake.features.resnet:ResNetEncoder", requires=["weights"])
ENCODERS.register("resnet34", "capmake.features.resnet:ResNetEncoder", requires=["weights"])
ENCODERS.register("resnet50", "capmake.features.resnet:ResNetEncoder", requires=["weights"])
ENCODERS.register("resnet101", "capmake.features.resnet:ResNetEncoder", requires=["weights"])
ENCODERS.register("resnet152", "capmake.features.resnet:ResNetEncoder", requires=["weights"])
ENCODERS.register("i3d_r50", "capmake.features.i3d:KineticsI3DEncoder", requires=["weights", "video"])
ENCODERS.register("i3d_r50_inflated", "capmake.features.i3d:InflatedI3DEncoder", requires=["weights", "video"])
