"""Edits that keep the meaning."""
# ruff: noqa: SIM905 (word lists are easier to read as strings)

from recipes.cross_encoder.english.sentence import SYMMETRIC_VERBS, Edit, Sentence
from recipes.cross_encoder.pairs import shuffle_weighted

NO_PASSIVE_VERBS = SYMMETRIC_VERBS | set(
    "be become mean have exist include comprise contain get want cost weigh lack fit suit do feel "
    "need last go hope wish say look let".split()
)
OBJECT_PRONOUNS = {"i": "me", "he": "him", "she": "her", "we": "us", "they": "them"}
SUBJECT_PRONOUNS = {"me": "I", "him": "he", "her": "she", "us": "we", "them": "they"}
MOVABLE_PREPOSITIONS = set("in on at during after before since until because despite for".split())
CONVERSE_PAIRS = (
    "above/below,over/under,before/after,behind/in front of,beneath/on top of,bigger/smaller,"
    "larger/smaller,taller/shorter,longer/shorter,older/younger,faster/slower,better/worse,"
    "higher/lower,more/less,heavier/lighter,stronger/weaker,easier/harder,earlier/later,"
    "cheaper/more expensive,hotter/colder,left/right,north/south,east/west"
).split(",")
CONVERSES = {a: b for pair in CONVERSE_PAIRS for a, b in (pair.split("/"), pair.split("/")[::-1])}


def convert_to_passive(sentence: Sentence) -> bool:
    for target in sentence.find_tokens("dobj"):
        verb = sentence.heads[target]
        subject, forms = sentence.find_child(verb, "nsubj"), sentence.get_entry("verbs", verb)
        auxiliaries = sentence.find_children(verb, "aux")
        if (
            subject is None
            or not forms
            or forms["VB"] in NO_PASSIVE_VERBS
            or "?" in sentence.ending
        ):
            continue
        if sentence.find_children(verb, "conj", "dative", "prt", "xcomp", "ccomp") or not (
            subject < verb < target
            and sentence.tags[subject][0] != "W"
            and "self" not in sentence.words[target]
        ):
            continue
        plural = sentence.is_plural(target)
        be = {"VBD": ("was", "were"), "VBZ": ("is", "are"), "VBP": ("is", "are")}.get(
            sentence.tags[verb]
        )
        auxiliary_word = sentence.words[auxiliaries[0]] if len(auxiliaries) == 1 else ""
        if auxiliary_word in ("do", "does", "did", "is", "are", "was", "were", "am"):
            past = auxiliary_word in ("did", "was", "were")
            finite = (("is", "are"), ("was", "were"))[past][plural]
            prefix = "being" if sentence.tags[verb] == "VBG" else ""
        elif auxiliary_word in ("has", "have", "had"):
            finite = "had" if auxiliary_word == "had" else ("has", "have")[plural]
            prefix = "been"
        elif auxiliary_word and sentence.tags[auxiliaries[0]] == "MD":
            finite, prefix = "", "be"
        elif be and not auxiliaries:
            finite, prefix = "", be[plural]
        else:
            continue
        if sentence.exchange_spans(sentence.find_subtree(subject), sentence.find_subtree(target)):
            if finite:
                sentence.set_text(auxiliaries[0], finite)
            sentence.texts[verb] = f"{prefix} {forms['VBN']} by "
            for index, pronouns in ((subject, OBJECT_PRONOUNS), (target, SUBJECT_PRONOUNS)):
                if pronoun := pronouns.get(sentence.texts[index].strip().lower()):
                    sentence.texts[index] = f" {pronoun} "
            return True
    return False


def convert_to_active(sentence: Sentence) -> bool:
    for by in sentence.find_tokens("agent"):
        verb = sentence.heads[by]
        subject, agent = sentence.find_child(verb, "nsubjpass"), sentence.find_child(by, "pobj")
        be, forms = sentence.find_child(verb, "auxpass"), sentence.get_entry("verbs", verb)
        if subject is None or agent is None or be is None or not forms or by != verb + 1:
            continue
        if sentence.find_children(verb, "aux", "neg", "conj") or "not" in sentence.texts[be]:
            continue
        if sentence.exchange_spans(sentence.find_subtree(subject), sentence.find_subtree(agent)):
            present = "VB" if sentence.is_plural(agent) else "VBZ"
            sentence.set_text(
                verb, forms["VBD" if sentence.words[be] in ("was", "were") else present]
            )
            sentence.texts[be] = sentence.texts[by] = ""
            return True
    return False


def shift_dative(sentence: Sentence) -> bool:
    for receiver in sentence.find_tokens("dative"):
        theme = sentence.find_child(sentence.heads[receiver], "dobj")
        if theme is not None and sentence.tags[receiver] not in ("IN", "TO"):
            span = sentence.find_subtree(receiver)
            if sentence.exchange_spans(span, sentence.find_subtree(theme)):
                sentence.texts[span[0]] = " to " + sentence.texts[span[0]]
                return True
    return False


def move_adjunct(sentence: Sentence) -> bool:
    """Move an adverbial of the main verb to the other end of the sentence."""
    for index in sentence.find_tokens("prep", "advcl", "npadvmod"):
        span, head = sentence.find_subtree(index), sentence.heads[index]
        movable = {
            "prep": sentence.words[index] in MOVABLE_PREPOSITIONS,
            "advcl": sentence.tags[span[0]] in ("IN", "WRB", "TO")
            and sentence.words[span[0]] not in ("so", "as"),
            "npadvmod": True,
        }[sentence.relations[index]]
        if (
            sentence.relations[head] != "ROOT"
            or not movable
            or sentence.find_children(head, "conj")
        ):
            continue
        rest = [i for i in sentence.order if i not in span]
        if span[0] == sentence.order[0]:
            sentence.order = rest + span
            return True
        if index > head and (
            index > head + 1 or sentence.words[head] not in ("is", "are", "was", "were")
        ):
            sentence.texts[span[-1]] = sentence.texts[span[-1]].rstrip() + sentence.rng.choice(
                (", ", " ")
            )
            sentence.order = span + rest
            return True
    return False


def exchange_adjuncts(sentence: Sentence) -> bool:
    for index in sentence.find_tokens("prep"):
        head = sentence.heads[index]
        siblings = [
            i for i in sentence.find_children(head, "prep", "npadvmod", "agent") if i > index
        ]
        if siblings and index > head and sentence.words[index] != "of":
            return sentence.exchange_spans(
                sentence.find_subtree(index), sentence.find_subtree(siblings[0])
            )
    return False


def exchange_conjuncts(sentence: Sentence) -> bool:
    for second in sentence.find_tokens("conj", "appos"):
        first = sentence.heads[second]
        if sentence.tags[first][:2] != sentence.tags[second][:2] or sentence.tags[first][
            :2
        ] not in ("NN", "JJ", "VB"):
            continue
        spans = [sentence.find_noun_phrase(first), sentence.find_noun_phrase(second)]
        if sentence.tags[first][:2] == "VB":
            spans = [[first], [second]]
            if second != first + 2 or sentence.words[first + 1] not in ("and", "or"):
                continue
        elif sentence.tags[spans[0][0]] in ("DT", "PRP$") and sentence.tags[spans[1][0]] not in (
            "DT",
            "PRP$",
        ):
            spans[0] = spans[0][1:]
        if spans[1][0] - first <= 3 and sentence.exchange_spans(*spans):
            return True
    return False


def exchange_adjectives(sentence: Sentence) -> bool:
    for index in sentence.find_tokens("amod"):
        if (siblings := sentence.find_children(sentence.heads[index], "amod"))[0] < index:
            return sentence.exchange_spans(
                sentence.find_subtree(siblings[0]), sentence.find_subtree(index)
            )
    return False


def exchange_symmetric_arguments(sentence: Sentence) -> bool:
    """Exchange the arguments of "meet", of an equative "is", or of "next to"."""
    for subject in sentence.find_tokens("nsubj"):
        verb = sentence.heads[subject]
        lemma = (sentence.get_entry("verbs", verb) or {}).get("VB")
        other = sentence.find_child(verb, "dobj" if lemma in SYMMETRIC_VERBS else "attr")
        if (
            other is not None
            and lemma == "be"
            and sentence.words[sentence.find_subtree(other)[0]] != "the"
        ):
            continue
        for i in sentence.find_tokens("pobj") if other is None else ():
            if {"near", "beside", "next", "alongside"} & set(
                sentence.words[verb : sentence.heads[i] + 1][-2:]
            ):
                other = i
        if (
            other is not None
            and sentence.tags[subject][:2] == sentence.tags[other][:2] == "NN"
            and sentence.is_plural(subject) == sentence.is_plural(other)
        ):
            return sentence.exchange_spans(
                sentence.find_subtree(subject), sentence.find_subtree(other)
            )
    return False


def convert_to_converse(sentence: Sentence) -> bool:
    """Rewrite "A is above B" as "B is below A", and "bigger than" likewise."""
    for other in sentence.find_tokens("pobj"):
        preposition = sentence.heads[other]
        relation = (
            sentence.heads[preposition]
            if sentence.words[preposition] in ("than", "of")
            else preposition
        )
        verb = sentence.heads[relation]
        subject = sentence.find_child(verb, "nsubj", "nsubjpass")
        converse = CONVERSES.get(sentence.texts[relation].strip())
        if (
            converse
            and subject is not None
            and not sentence.find_children(verb, "dobj", "neg")
            and sentence.exchange_spans(
                sentence.find_subtree(subject), sentence.find_subtree(other)
            )
        ):
            sentence.set_text(relation, converse)
            return True
    return False


def convert_possessive(sentence: Sentence) -> bool:
    """Rewrite "The dog's tail" as "the tail of the dog"."""
    for owner in sentence.find_tokens("poss"):
        marker, span = sentence.find_child(owner, "case"), sentence.find_subtree(owner)
        possessed = [i for i in sentence.find_noun_phrase(sentence.heads[owner]) if i not in span]
        if marker is not None and sentence.exchange_spans(span, possessed):
            sentence.texts[marker] = " "
            sentence.texts[possessed[0]] = " the " + sentence.texts[possessed[0]]
            sentence.texts[span[0]] = " of " + sentence.texts[span[0]]
            return True
    return False


def convert_to_compound(sentence: Sentence) -> bool:
    """Rewrite "The price of oil" as "the oil price"."""
    for noun in sentence.find_tokens("pobj"):
        preposition, head = sentence.heads[noun], sentence.heads[sentence.heads[noun]]
        span = sentence.find_subtree(noun)
        simple = len(span) <= 3 and span[-1] == noun and sentence.tags[noun][:2] == "NN"
        if (
            sentence.words[preposition] == "of"
            and head == preposition - 1
            and simple
            and sentence.tags[head] in ("NN", "NNS")
            and sentence.exchange_spans([head], span)
        ):
            sentence.texts[preposition] = ""
            if (
                sentence.tags[span[0]] == "DT"
                and sentence.texts[noun].strip().lower() == sentence.words[noun]
            ):
                sentence.texts[span[0]] = ""
            return True
    return False


def convert_to_relative_clause(sentence: Sentence) -> bool:
    """Rewrite "A red car" as "a car that is red"."""
    for adjective in sentence.find_tokens("amod"):
        noun = sentence.heads[adjective]
        if (
            noun == adjective + 1
            and sentence.tags[adjective] == "JJ"
            and sentence.tags[noun] in ("NN", "NNS")
            and len(sentence.find_subtree(adjective)) == 1
            and sentence.exchange_spans([adjective], [noun])
        ):
            pronoun = sentence.rng.choice(("that", "which"))
            link = f"{pronoun} {'are' if sentence.is_plural(noun) else 'is'}"
            sentence.texts[adjective] = f" {link} {sentence.texts[adjective]}"
            return True
    return False


def convert_to_cleft(sentence: Sentence) -> bool:
    """Front the subject or the object with "it is", or introduce the subject with "there is"."""
    for subject in sentence.find_tokens("nsubj"):
        verb, span = sentence.heads[subject], sentence.find_subtree(subject)
        if (
            sentence.relations[verb] != "ROOT"
            or span[0] != sentence.order[0]
            or "?" in sentence.ending
        ):
            continue
        target, auxiliary = sentence.find_child(verb, "dobj"), sentence.find_child(verb, "aux")
        if (
            auxiliary is not None
            and sentence.tags[verb] == "VBG"
            and sentence.words[0] in ("a", "an", "two")
        ):
            sentence.texts[span[0]] = f"there {sentence.texts[auxiliary]} {sentence.texts[span[0]]}"
            sentence.texts[auxiliary] = ""
            return True
        if target is not None and sentence.tags[subject][:2] == sentence.tags[target][:2] == "NN":
            span = sentence.rng.choice((span, sentence.find_subtree(target)))
            sentence.texts[span[0]] = (
                f"it {'was' if sentence.tags[verb] == 'VBD' else 'is'} {sentence.texts[span[0]]}"
            )
            sentence.texts[span[-1]] += " that "
            sentence.order = span + [i for i in sentence.order if i not in span]
            return True
    return False


def move_adverb(sentence: Sentence) -> bool:
    for adverb in sentence.find_tokens("advmod"):
        free = sentence.words[adverb].endswith("ly") or sentence.words[adverb] in (
            "also",
            "later",
            "then",
            "now",
        )
        if (
            free
            and sentence.words[adverb] != "only"
            and sentence.relations[sentence.heads[adverb]] == "ROOT"
        ):
            span = sentence.find_subtree(adverb)
            rest = [i for i in sentence.order if i not in span]
            sentence.texts[span[-1]] += " "
            sentence.order = (
                rest + span
                if span[0] == sentence.order[0] or sentence.rng.random() < 0.5
                else span + rest
            )
            return True
    return False


def change_aspect(sentence: Sentence) -> bool:
    """Rewrite "Is running" as "runs", and the reverse."""
    for verb in sentence.find_tokens("ROOT"):
        forms, auxiliaries = sentence.get_entry("verbs", verb), sentence.find_children(verb, "aux")
        if (
            not forms
            or forms["VB"] in NO_PASSIVE_VERBS
            or sentence.find_children(verb, "neg", "conj")
        ):
            continue
        if (
            sentence.tags[verb] == "VBG"
            and auxiliaries == [verb - 1]
            and (tag := {"is": "VBZ", "are": "VB"}.get(sentence.texts[verb - 1].strip()))
        ):
            sentence.texts[verb - 1] = ""
            sentence.set_text(verb, forms[tag])
            return True
        if sentence.tags[verb] == "VBZ" and not auxiliaries:
            sentence.set_text(verb, f"is {forms['VBG']}")
            return True
    return False


def substitute_synonyms(sentence: Sentence, table: str, probability: float) -> bool:
    indexes = [
        i
        for i in sentence.order
        if sentence.get_entry(table, i) and sentence.rng.random() < probability
    ]
    indexes = [
        i for i in indexes if sentence.relations[i] not in ("aux", "auxpass", "neg", "compound")
    ]
    for index in indexes[:3]:
        sentence.set_text(index, sentence.rng.choice(sentence.get_entry(table, index)))
    return bool(indexes)


# Edit: its relative frequency.
PARAPHRASES: dict[Edit, float] = {
    convert_to_passive: 6,
    convert_to_active: 8,
    convert_to_converse: 8,
    exchange_symmetric_arguments: 5,
    exchange_conjuncts: 5,
    shift_dative: 4,
    move_adjunct: 2,
    exchange_adjuncts: 2,
    exchange_adjectives: 2,
    convert_possessive: 2,
    move_adverb: 1.5,
    change_aspect: 1,
    convert_to_compound: 0.7,
    convert_to_relative_clause: 0.6,
    convert_to_cleft: 0.6,
}


def paraphrase_sentence(sentence: Sentence) -> bool:
    """Apply up to two syntactic paraphrases and some synonyms. Return whether WordNet was used."""
    remaining_count = sentence.rng.choice((0, 1, 1, 1, 1, 2))
    probability = 0.35 if remaining_count else 0.9
    for edit in shuffle_weighted(PARAPHRASES, sentence.rng):
        if remaining_count and edit(sentence):
            remaining_count -= 1
    substitute_synonyms(sentence, "synonyms", probability)
    return sentence.rng.random() < probability and substitute_synonyms(sentence, "wordnet", 0.5)
