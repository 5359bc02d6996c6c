"""Plain questions, for when a user brings no prompts. A model wrote the topics and forms."""

from vislab.io.digests import fingerprint
from vislab.io.files import PathLike
from vislab.text.lm.records import read_records

TOPICS = """
a volcano, a rainbow, a library, a bicycle, a desert, a piano, a hospital, a river, a battery, a castle,
a telescope, a forest, a museum, a bridge, a camera, a glacier, a market, a compass, a violin, an island,
a dictionary, a harbour, a magnet, a garden, a satellite, a bakery, a tornado, a lighthouse, a map,
an airport, a spider, a whale, a clock, a farm, a mirror, a cave, a train, a candle, an engine, a planet,
a university, a dolphin, a windmill, a newspaper, a theatre, an earthquake, a refrigerator, a bank,
a butterfly, a pyramid, a microscope, a passport, an umbrella, a computer, a mountain, a bee, a tunnel,
a calendar, a guitar, an ocean, a factory, a penguin, a cloud, a restaurant, a diamond, a helicopter,
a vaccine, a school, a horse, a telephone, a waterfall, an elevator, a comet, a submarine, a tree, a poem,
a thermometer, a stadium, an elephant, a robot, a lake, a pencil, a hurricane, a zoo, a rocket, a tomato,
a dam, an orchestra, a star, a kitchen, a shark, a wheel, a village, an owl, a ship, a seed
"""
MORE_TOPICS = """
a canyon, a trumpet, a fountain, a tractor, a jungle, a ladder, a parrot, a printer, a swamp, a drum,
a pharmacy, a kite, a turtle, an anchor, a canal, a chimney, a meadow, a laptop, a wolf, a balloon,
a cathedral, a hammer, a geyser, an ant, a ferry, a lamp, an orchard, a radio, a camel, a tent,
a skyscraper, a frog, a coin, an avalanche, a motorcycle, a potato, a parachute, an octopus, a cinema, a key,
a valley, an oven, a sailboat, a mushroom, a stamp, an eclipse, a greenhouse, a flute
"""
EXTENDED = "extended"  # in place of a file: the questions on MORE_TOPICS as well
FORMS = ("What is {}?", "Describe {}.", "Why is {} important?", "Tell me about {}.")


def questions(file: PathLike | None) -> list[str]:
    """A user's prompts or ours, each once, in an order that depends on their text alone."""
    if file and file != EXTENDED:
        return sorted({record["prompt"] for record in read_records(file)}, key=fingerprint)
    listed = f"{TOPICS},{MORE_TOPICS}" if file else TOPICS
    topics = [topic.strip() for topic in listed.split(",")]
    prompts = [FORMS[index % len(FORMS)].format(topic) for index, topic in enumerate(topics)]
    return sorted(prompts, key=fingerprint)
