"""The DNG tags that are read, and their lookup in the raw IFD and IFD 0."""

from dataclasses import dataclass
from enum import IntEnum

from nightrender.decoding.checks import CorruptFileError
from nightrender.frame import FloatArray
from nightrender.metadata.ifd import Ifd


class Tag(IntEnum):
    NewSubfileType = 254
    PhotometricInterpretation = 262
    Orientation = 274
    CFARepeatPatternDim = 33421
    CFAPattern = 33422
    DNGVersion = 50706
    UniqueCameraModel = 50708
    CFAPlaneColor = 50710
    CFALayout = 50711
    LinearizationTable = 50712
    BlackLevelRepeatDim = 50713
    BlackLevel = 50714
    BlackLevelDeltaH = 50715
    BlackLevelDeltaV = 50716
    WhiteLevel = 50717
    DefaultScale = 50718
    DefaultCropOrigin = 50719
    DefaultCropSize = 50720
    ColorMatrix1 = 50721
    ColorMatrix2 = 50722
    CameraCalibration1 = 50723
    CameraCalibration2 = 50724
    AnalogBalance = 50727
    AsShotNeutral = 50728
    AsShotWhiteXY = 50729
    BaselineExposure = 50730
    CalibrationIlluminant1 = 50778
    CalibrationIlluminant2 = 50779
    ActiveArea = 50829
    MaskedAreas = 50830
    CameraCalibrationSignature = 50931
    ProfileCalibrationSignature = 50932
    NoiseReductionApplied = 50935
    ProfileHueSatMapDims = 50937
    ForwardMatrix1 = 50964
    ForwardMatrix2 = 50965
    RowInterleaveFactor = 50975
    OpcodeList1 = 51008
    OpcodeList2 = 51009
    OpcodeList3 = 51022
    NoiseProfile = 51041
    OriginalDefaultFinalSize = 51089
    BaselineExposureOffset = 51109
    DefaultUserCrop = 51125
    ProfileGainTableMap = 52525
    CalibrationIlluminant3 = 52529
    CameraCalibration3 = 52530
    ColorMatrix3 = 52531
    ForwardMatrix3 = 52532
    IlluminantData1 = 52533
    IlluminantData2 = 52534
    IlluminantData3 = 52535
    ProfileGainTableMap2 = 52544
    ColumnInterleaveFactor = 52547


@dataclass(frozen=True)
class DngTags:
    """Looks a tag up in the raw IFD, then in IFD 0. The methods behave as those of `Ifd`.

    All but `read_text` raise CorruptFileError if the tag's value lies beyond the end of the file.
    """

    first_ifd: Ifd
    raw_ifd: Ifd

    def read_bytes(self, tag: Tag) -> bytes:
        return self._select_ifd(tag).read_bytes(tag)

    def read_numbers(self, tag: Tag, *valid_counts: int) -> FloatArray | None:
        return self._select_ifd(tag).read_numbers(tag, *valid_counts)

    def read_number(self, tag: Tag, default: float = 0) -> float:
        return self._select_ifd(tag).read_number(tag, default)

    def read_text(self, tag: Tag) -> str:
        return self.raw_ifd.read_text(tag) or self.first_ifd.read_text(tag)

    def _select_ifd(self, tag: Tag) -> Ifd:
        ifd = self.raw_ifd if tag in self.raw_ifd else self.first_ifd
        if tag in ifd and not ifd.is_readable(tag):
            raise CorruptFileError(f"the value of its {tag.name} tag lies beyond the end of the file")
        return ifd
